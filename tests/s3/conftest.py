import pytest
from servers import QUICK, s3_server

from cbir_spark.engines.spark.session import start_local


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="package")
def spark(s3):
    """It needs a JVM of its own, with S3's JARs: run these tests apart from the others."""
    session = start_local(QUICK, s3=True)
    yield session
    session.stop()


@pytest.fixture(params=["local", "spark"])
def engine(request, s3):
    """What ImageIndex takes first."""
    return request.getfixturevalue("spark") if request.param == "spark" else None
