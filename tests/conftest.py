import os

# Two processes share the cores, and the idle threads of BLAS would spin on them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings

from cbir_spark.cli.demo import write_collection

# Nothing that a test starts may reach past this machine, or use a developer's own account.
for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_CA_BUNDLE"]:
    del os.environ[name]
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", AWS_EC2_METADATA_DISABLED="true")
os.environ["AWS_METADATA_ENDPOINT"] = "http://127.0.0.1:9"  # deltalake ignores that switch.
# JVMs that live for a minute lose more by optimising their code than they gain. That setting
# also shrinks the cache of compiled code, which Spark would then overflow.
os.environ["SPARK_SUBMIT_OPTS"] = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--on-spark", action="store_true", help="Run all of tests/engines on Spark too."
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With --dist loadgroup, one process runs the only JVM, and each other file stays together."""
    for item in items:
        engine = item.callspec.params.get("engine") if hasattr(item, "callspec") else None
        needs_spark = engine == "spark" or "spark" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("spark" if needs_spark else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither use nor fill a developer's cache of converted models."""
    os.environ["CBIR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    """The demo's folders: 81 images in `photos`, by subject, and 3 in `queries`. Read only."""
    folder = tmp_path_factory.mktemp("collection").resolve()
    write_collection(folder)
    return folder
