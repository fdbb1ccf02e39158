import shutil

import pytest
from serving import serving

from cbir_spark import ImageIndex


@pytest.fixture(scope="session")
def location(collection, tmp_path_factory):
    """Read only."""
    folder = tmp_path_factory.mktemp("served") / "index"
    ImageIndex.local(folder).update(collection / "photos", features="keypoints").check()
    return folder


@pytest.fixture(scope="session")
def server(location):
    with serving(location, location.parent) as started:
        yield started


@pytest.fixture
def own(collection, tmp_path):
    """An index of cats and coffee that a test may change, and its photos."""
    for name in ("cat", "coffee"):
        shutil.copytree(collection / "photos" / name, tmp_path / "photos" / name)
    index = ImageIndex.local(tmp_path / "index")
    index.update(tmp_path / "photos").check()
    return index, tmp_path / "photos"
