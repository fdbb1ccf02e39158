import json
import re
import shutil
import site
import sys
import venv

import pyspark
import pytest
import yaml
from pictures import blobs, save
from servers import BIN, ROOT, descendants, process, run, wait_until
from tables import expected, stored

from cbir_spark.engines.spark.session import SETTINGS, local_settings


def bare_environment(folder):
    """A Python with the dependencies, but without the checkout that they have beside them."""
    venv.create(folder)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert run(
        [folder / "bin/python", "-c", "import cbir_spark"], cwd=folder, check=False
    ).returncode
    return folder / "bin/python"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What a user has after cloning and `make dist`."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("cbir_spark", "conf", "jobs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for command in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.org commit -m test",
    ):
        run(["git", *command.split()], cwd=folder)
    run([sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", "dist", "."], cwd=folder)
    shutil.copy(next(folder.glob("dist/*.whl")), folder / "dist/cbir_spark.zip")
    return folder


def readme_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_readmes_examples_run_as_written(clone, collection):
    shutil.copytree(collection / "photos", clone / "photos")
    shutil.copy(collection / "queries/cat.jpg", clone / "query.jpg")
    (clone / ".venv").symlink_to(BIN.parent)
    (submitting,) = [block for block in readme_blocks("sh") if "jobs/index.py" in block]
    done = run(["bash", "-ec", submitting], cwd=clone)
    assert done.stdout.splitlines()[1].split()[:2] == ["81", "81"]
    assert "photos/cat/" in done.stdout
    assert "Listing the files" in done.stderr
    assert " INFO " not in done.stderr
    assert (clone / "gallery.html").read_text().count("<img") == 11

    (commands,) = [block for block in readme_blocks("sh") if "cbir query" in block]
    (api,) = readme_blocks("python")
    script = (
        "import shlex\nfrom cbir_spark.cli import main\n"
        "from cbir_spark import local_spark\nspark = local_spark()\n"
        f"for line in {commands.splitlines()}: main(shlex.split(line, comments=True)[1:])\n"
        + api.replace("/Volumes/main/photos/originals", "photos").replace(
            "main.photos.index", "default.readme"
        )
        + "assert len(hits) == 20"
    )
    assert "mAP" in run([sys.executable, "-c", script], cwd=clone).stdout


def test_the_cron_recipe_on_a_cluster_survives_the_loss_of_an_executor(clone, tmp_path):
    for number in range(60):
        save(blobs(number), tmp_path / "photos" / f"{number}.jpg")
    # The driver's Python has no package either, and the job runs where the source is not.
    shipped = shutil.copytree(
        clone, tmp_path / "shipped", ignore=lambda *_: ["cbir_spark", ".venv", ".git"]
    )
    variables = {
        "SOURCE": str(tmp_path / "photos"),
        "INDEX": str(tmp_path / "index"),
        "MASTER": "local-cluster[2,1,3072]",
        "PYSPARK_PYTHON": str(bare_environment(tmp_path / "bare")),
        "SPARK_HOME": pyspark.__path__[0],
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_WORKER_DIR": str(tmp_path / "work"),
    }
    with process(
        ["conf/nightly.sh", "--conf=spark.ui.enabled=false"],
        tmp_path / "log",
        cwd=shipped,
        **variables,
    ) as job:
        wait_until(lambda: job.poll() or descendants(job.pid, "pyspark.daemon"), "a Python worker")
        executors = descendants(job.pid, "CoarseGrainedExecutorBackend")
        assert len(executors) == 2, (tmp_path / "log").read_text()
        executors[0].kill()
        assert job.wait(400) == 0, (tmp_path / "log").read_text()
    assert stored(tmp_path / "index") == expected(tmp_path / "photos")


def test_installed_from_a_wheel_or_from_git_it_works_with_no_java(clone, collection, tmp_path):
    commands = []
    for name, source in {
        "wheel": next(clone.glob("dist/*.whl")),
        "git": f"git+{clone.as_uri()}",
    }.items():
        python = bare_environment(tmp_path / name)
        run(
            [python, "-m", "pip", "install", "--no-deps", "--ignore-installed", source],
            cwd=tmp_path,
        )
        commands.append(python.with_name("cbir"))
    no_java = {"PATH": "", "JAVA_HOME": ""}

    def cbir(installed, *arguments):
        return run([installed, *arguments, "--index", "index"], cwd=tmp_path, **no_java)

    done = cbir(commands[0], "index", collection / "photos/cat", "--format", "json")
    assert json.loads(done.stdout)["added"] == 11
    assert len(done.stderr.splitlines()) < 6
    assert "grey.jpg" in cbir(commands[0], "duplicates").stdout
    for installed in commands:
        query = collection / "queries/cat.jpg"
        assert "original.jpg" in cbir(installed, "query", query, "--html", "g.html").stdout


def properties(name):
    lines = (ROOT / "conf" / name).read_text().splitlines()
    return dict(line.split(None, 1) for line in lines if line and not line.startswith("#"))


def test_the_properties_files_agree_with_the_commands_own_session(monkeypatch):
    for name in ("CBIR_JARS", "AWS_ENDPOINT_URL", "AWS_REGION"):
        monkeypatch.delenv(name, raising=False)
    assert SETTINGS.items() <= properties("spark.properties").items()
    differing = properties("spark.properties").items() - properties("s3.properties").items()
    assert dict(differing).keys() == {"spark.jars.packages"}
    for name, s3 in (("spark.properties", False), ("s3.properties", True)):
        assert properties(name)["spark.jars.packages"] == local_settings(s3)["spark.jars.packages"]
    for_s3 = local_settings(True).items() - local_settings().items()
    assert for_s3 <= properties("s3.properties").items()


def test_the_kubernetes_recipe_names_files_that_exist(clone):
    job = yaml.safe_load((ROOT / "conf/kubernetes.yaml").read_text())["spec"]
    (driver,) = job["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    files = re.findall(r"\b(?:conf|dist|jobs)/[\w.]+", " ".join(driver["args"]))
    assert len(files) == 3
    assert all((clone / file).is_file() for file in files)
    assert job["concurrencyPolicy"] == "Forbid"
    account, role, _ = yaml.safe_load_all((ROOT / "conf/kubernetes-rights.yaml").read_text())
    assert (
        account["metadata"]["name"]
        == job["jobTemplate"]["spec"]["template"]["spec"]["serviceAccountName"]
    )
    assert {"pods", "configmaps", "services"} <= set(role["rules"][0]["resources"])
