"""Install the wheel with no constraints file, among variants of the floor's libraries."""

import json
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from servers import ROOT, run

# Runtime 16.4 ML has these too. PyTorch is large, so only their metadata is put in place.
OF_ML = {"torch": "2.6.0+cpu", "transformers": "4.50.2", "tokenizers": "0.21.0"}


def plain(name):
    return name.lower().replace("_", "-")


class Environment:
    """A virtual environment that borrows this one's libraries, which is quicker than installing."""

    def __init__(self, folder, without):
        venv.create(folder, symlinks=True)
        self.folder, borrowed = folder, folder / "borrowed"
        (self.libraries,) = folder.glob("lib/*/site-packages")
        borrowed.mkdir()
        for library in Path(sysconfig.get_path("purelib")).iterdir():
            if library.name.partition("-")[0] != without:
                (borrowed / library.name).symlink_to(library)
        (self.libraries / "borrowed.pth").write_text(str(borrowed))

    def run(self, *arguments, check=True):
        return run([self.folder / "bin/python", "-m", *arguments], self.folder, check)

    def distributions(self):
        return metadata.distributions(path=[str(self.libraries), str(self.folder / "borrowed")])

    def install(self, *requirements):
        """Return the names of what pip installed."""
        options = "--quiet", "--no-compile", "--report", "-"
        report = json.loads(self.run("pip", "install", *options, *requirements).stdout)
        return {plain(one["metadata"]["name"]) for one in report["install"]} - {"cbir-spark"}


def wheel():
    (built,) = ROOT.glob("dist/*.whl")
    return built


def test_where_numpy_stays_at_1_the_pyarrow_that_pip_picks_works(collection, tmp_path):
    environment = Environment(tmp_path / "venv", without="pyarrow")
    assert environment.install(wheel(), "numpy==1.26.4") == {"pyarrow"}
    index = "--index", tmp_path / "index", "--engine", "local", "--format", "json"
    done = environment.run("cbir_spark", "index", collection / "queries", *index)
    assert json.loads(done.stdout)["added"] == 3


def test_the_extra_embedding_keeps_the_ml_runtimes_models_and_works_with_any_click(tmp_path):
    environment = Environment(tmp_path / "venv", without="typer")
    for name, version in OF_ML.items():
        (record := environment.libraries / f"{name}-{version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}")
    environment.install("typer==0.15.2", "protobuf==4.24.1")
    had = {plain(one.name) for one in environment.distributions()}
    # The hub client of transformers 5 asks for this click, where the runtime has no transformers.
    installed = environment.install(f"{wheel()}[embedding]", "click>=8.4")
    assert installed & had == {"click", "typer"}
    assert {"onnx", "onnxruntime"} <= installed
    assert "--method" in environment.run("cbir_spark", "query", "--help").stdout
    assert "Missing option" in environment.run("cbir_spark", "status", check=False).stderr
