"""Which engine a test runs on.

`engine` is what ImageIndex takes first: None for the embedded engine, or a SparkSession. A test
runs on the embedded engine, and on Spark too if it is marked `contract`. One that asks for `spark`
runs only there. `pytest --on-spark` takes every test as marked.
"""

import os

import pytest
from pictures import blobs, save
from servers import BIN, QUICK

from cbir_spark import ImageIndex, local_spark
from cbir_spark.engines.spark.delta_table import SparkTable


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        is_contract = metafunc.definition.get_closest_marker("contract")
        on_spark = is_contract or metafunc.config.getoption("--on-spark")
        names = ["local", "spark"] if on_spark else ["local"]
        if "spark" in metafunc.fixturenames:
            names = ["spark"]
        metafunc.parametrize("engine", names, indirect=True)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    warehouse = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    with pytest.MonkeyPatch.context() as patch:
        # It must start with the environment not activated, and with a profile's stale Python.
        folders = [one for one in os.get_exec_path() if one != str(BIN)]
        patch.setenv("PATH", os.pathsep.join(folders))
        patch.setenv("PYSPARK_PYTHON", "/bin/false")
        before, session = dict(os.environ), local_spark(settings=QUICK | warehouse)
        assert dict(os.environ) == before
    yield session
    session.stop()


@pytest.fixture
def engine(request):
    return request.getfixturevalue("spark") if request.param == "spark" else None


@pytest.fixture
def use_delta(monkeypatch):
    """Call it to make Spark open a local table through Delta, as it does any other."""
    return lambda: monkeypatch.setattr(SparkTable, "on_driver", lambda *_: None)


@pytest.fixture
def photos(tmp_path):
    """Ten small images."""
    for number in range(10):
        save(blobs(number), tmp_path / "photos" / f"{number}.jpg")
    return tmp_path / "photos"


@pytest.fixture
def location(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def said():
    """The lines of progress that `index` gives."""
    return []


@pytest.fixture
def index(engine, location, said):
    return ImageIndex(engine, location, progress=said.append)


@pytest.fixture(scope="session")
def built_at(collection, tmp_path_factory):
    """The demo's collection in several table files. Read only."""
    folder = tmp_path_factory.mktemp("built") / "the index #1"
    features = ["correlogram", "keypoints"]
    ImageIndex.local(folder).update(collection / "photos", features=features, chunk_size=50)
    return folder


@pytest.fixture
def built(engine, built_at):
    return ImageIndex(engine, built_at), built_at
