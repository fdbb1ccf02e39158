"""The method on stored vectors, which needs no model. tests/model runs the real one."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from scipy.spatial.distance import cdist
from tables import write_index

from cbir_spark import CbirError, Indexed, Searcher
from cbir_spark.features.embedding import vectors
from cbir_spark.features.embedding.model import DEFAULT, Model
from cbir_spark.table import properties

MODEL, OTHER = Model("some/model", "1" * 40, "a" * 16, 1), Model("/other", None, "b" * 16, 1)


def index_of(location, rows, digests=(MODEL.digest,), model=MODEL):
    """Each folder's vectors scatter around a direction of its own."""
    rng, paths = np.random.default_rng(0), rows["path"].to_pylist()
    labels = np.unique([path.split("/")[-2] for path in paths], return_inverse=True)[1]
    points = rng.normal(size=(9, 64))[labels] + 0.5 * rng.normal(size=(len(paths), 64)) + 1
    stamps = [digests[row % len(digests)] for row in range(len(paths))]
    columns = {"embedding": vectors.encode(points), "embedding_model": stamps}
    for name, values in (columns | {"embedding_version": [1] * len(paths)}).items():
        field = rows.schema.field(name)
        rows = rows.set_column(rows.column_names.index(name), field, pa.array(values, field.type))
    stored = properties.for_model(properties.for_model({}, OTHER), model)
    DeltaTable(write_index(location, rows)).alter.set_table_properties(stored, False)
    return Searcher(location), dict(zip(paths, points, strict=True))


def test_the_distance_is_the_cosines_and_alpha_holds(rows, tmp_path):
    searcher, points = index_of(tmp_path, rows)
    hits = searcher.search([Indexed(path) for path in points], method="embedding", top=99)
    found = hits.to_pandas().pivot(index="query", columns="path", values="distance")
    ordered = [points[path] for path in found.index]
    np.testing.assert_allclose(found, cdist(ordered, ordered, "cosine"), atol=5e-4)
    assert not np.diag(found).any()
    evaluation = searcher.evaluate(method="embedding", expand=True)
    assert evaluation.per_query["mAP"].mean() > 0.99
    assert (evaluation.by_alpha["false_match_rate"] <= evaluation.by_alpha.index).all()


@pytest.mark.parametrize("size", [1, 2, 12, 39])
def test_alpha_holds_on_a_small_index_whatever_the_model(size, rows, tmp_path):
    searcher, points = index_of(tmp_path, rows.take(list(range(0, 2 * size, 2))))
    for alpha in (0.001, 0.05, 0.5):
        hits = searcher.search([Indexed(path) for path in points], method="embedding", alpha=alpha)
        assert size <= len(hits) <= size + alpha * size * (size - 1)


def test_examples_find_their_kind(rows, tmp_path):
    searcher, points = index_of(tmp_path, rows)
    cats = [path for path in points if "/cat/" in path]
    hits = searcher.search(list(map(Indexed, cats[:3])), examples=True, method="embedding", top=11)
    assert {hit.path for hit in hits} == set(cats)


def test_two_models_vectors_are_never_compared(rows, tmp_path):
    searcher, points = index_of(tmp_path, rows, (MODEL.digest, OTHER.digest))
    with pytest.raises(CbirError, match="40 of 81 images lack the embedding"):
        searcher.search(Indexed(min(points)), method="embedding")
    assert len(searcher.search(Indexed(min(points)))) == 10


def test_vectors_of_an_outdated_pooling_are_never_searched(rows, tmp_path):
    searcher, points = index_of(tmp_path, rows, model=MODEL._replace(version=2))
    with pytest.raises(CbirError, match="81 of 81 images lack the embedding"):
        searcher.search(Indexed(min(points)), method="embedding")


@pytest.mark.parametrize(
    ("model", "warnings"),
    [(Model(DEFAULT, "1" * 40, MODEL.digest), 0), (Model("/gone", None, MODEL.digest), 1)],
)
def test_an_earlier_releases_vectors_that_cannot_be_checked_get_a_warning(
    model, warnings, rows, tmp_path, caplog
):
    searcher, points = index_of(tmp_path, rows, model=model)
    assert len(searcher.search(Indexed(min(points)), method="embedding")) == 10
    assert caplog.text.count("could not be checked") == warnings


def test_a_missing_extra_gets_one_line_and_nothing_else_needs_it(rows, collection, tmp_path):
    index_of(tmp_path, rows)
    without = "import sys; sys.modules['torch'] = None; from cbir_spark.cli import main; main()"

    def cbir(*arguments):
        command = [sys.executable, "-c", without, *arguments, "--index", tmp_path]
        return subprocess.run(command, capture_output=True, text=True)

    query = "query", collection / "queries/cat.jpg"
    assert cbir(*query).returncode == 0
    for arguments in ((*query, "--method", "embedding"), ("index", "--features", "embedding")):
        (line,) = cbir(*arguments).stderr.splitlines()
        assert "install cbir-spark[embedding]" in line
