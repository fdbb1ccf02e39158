import sys

import pytest
from networks import with_text_tower

from cbir_spark.features.embedding import conversion
from cbir_spark.features.embedding import model as models
from cbir_spark.features.embedding.cache import Tower, draft


@pytest.fixture
def unconverted(monkeypatch, tmp_path):
    """As where the exporter is not installed, so that the original runs."""
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    monkeypatch.setenv("CBIR_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def convert():
    """It converts in this process, which has PyTorch loaded already."""

    def converted(folder, tower=Tower.IMAGES):
        with draft() as place:
            conversion.main(model := models.identified(str(folder)), tower, place)
        return model

    return converted


@pytest.fixture(scope="session")
def reader(convert, tmp_path_factory):
    """The folder of a tiny SigLIP, with both towers converted."""
    folder = with_text_tower("SiglipModel", tmp_path_factory.mktemp("siglip"))
    for tower in Tower:
        convert(folder, tower)
    return folder
