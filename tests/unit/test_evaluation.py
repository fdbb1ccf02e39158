import ir_measures
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbir_spark import CbirError, plot
from cbir_spark.evaluation import aggregates, labels, measures, tuning
from cbir_spark.evaluation.scoring import QueryScorer, answerable
from cbir_spark.methods.method import Sample
from cbir_spark.methods.regions import Regions
from cbir_spark.table import schema

INDEXED = [
    "/photos/cats/a.jpg",
    "/photos/cats/b, é.jpg",
    "/photos/dogs/a.jpg",
    "/photos/dogs/c.jpg",
]


@given(st.lists(st.booleans(), min_size=1, max_size=60).filter(any), st.integers(1, 20))
def test_measures_agree_with_trec_eval(relevance, k):
    qrels = {"q": {f"d{rank}": int(relevant) for rank, relevant in enumerate(relevance)}}
    run = {"q": {f"d{rank}": -float(rank) for rank in range(len(relevance))}}

    def theirs(measure):
        return ir_measures.calc_aggregate([measure], qrels, run)[measure]

    relevant, wanted = np.array(relevance), sum(relevance)
    assert measures.measures(relevant, k) == pytest.approx(
        {
            "mAP": theirs(ir_measures.AP),
            f"precision@{k}": theirs(ir_measures.P @ k),
            "weighted_precision": np.mean(
                [theirs(ir_measures.P @ depth) for depth in range(1, wanted + 1)]
            ),
            "recall@N": theirs(ir_measures.R @ wanted),
            "mean_rank": np.mean([rank for rank, hit in enumerate(relevance, 1) if hit]),
        }
    )
    assert measures.interpolated_precision(relevant)[[0, 5, 10]] == pytest.approx(
        [theirs(ir_measures.IPrec @ level) for level in (0.0, 0.5, 1.0)]
    )
    assert measures.average_precisions(np.arange(len(relevant))[None], relevant[None])[
        0
    ] == pytest.approx(theirs(ir_measures.AP))


@pytest.fixture(scope="module")
def labelled(rows):
    arrays = schema.from_arrow(rows)
    method = Regions.weighted().calibrated(Sample(arrays, complete=True))
    by_path = labels.from_folders(arrays["path"].tolist()).by_path
    return method, method.prepare(arrays), by_path, pd.factorize(by_path)[0]


def test_an_evaluation_holds_means_intervals_and_curves(labelled):
    method, prepared, by_path, codes = labelled
    scores = QueryScorer(method, prepared, codes, 5)(answerable(codes))
    evaluation = aggregates.Evaluation(scores.set_axis(by_path.index), by_path)
    overall = evaluation.overall.set_index("measure")
    assert overall["value"]["mAP"] == pytest.approx(
        measures.mean_average_precision(method.all_pairs(prepared), codes)
    )
    assert ((overall["low"] < overall["value"]) & (overall["value"] < overall["high"])).all()
    assert evaluation.per_class["label"].nunique() == 9
    assert evaluation.by_alpha["results"].is_monotonic_increasing
    assert (evaluation.by_alpha["false_match_rate"] <= evaluation.by_alpha.index).all()
    assert [len(axes.lines[0].get_xdata()) for axes in plot(evaluation).axes] == [11, 9, 9]


def test_a_lower_mean_rank_is_better():
    noise = np.random.default_rng(0).normal(size=(2, 50, 2))
    first, second = (
        pd.DataFrame(part + shift, columns=["mAP", "mean_rank"])
        for part, shift in zip(noise, (2, 0), strict=True)
    )
    assert aggregates.compare(first, second)["better"].tolist() == ["A", "B"]
    assert aggregates.compare(first, first)["better"].tolist() == ["neither"] * 2


def test_tuning_gains_on_what_it_was_given_and_repeats(labelled):
    method, prepared, _, codes = labelled
    weights, again = (tuning.tune_weights(prepared, codes, 10, 0, print) for _ in range(2))
    assert weights == again
    scores = [
        measures.mean_average_precision(one.all_pairs(prepared), codes)
        for one in (Regions.weighted(weights), method)
    ]
    assert scores[0] > scores[1]


def test_small_classes_are_held_out_whole_and_large_ones_by_halves():
    small, large = np.repeat(np.arange(20), 3), np.repeat(np.arange(3), 20)
    assert set(np.bincount(small, tuning.held_out(small, 0))) == {0, 3}
    assert set(np.bincount(large, tuning.held_out(large, 0))) == {10}


@pytest.mark.parametrize(
    "text",
    [
        'path,label\ncats/a.jpg,cat\n"b, é.jpg",cat\n/photos/dogs/c.jpg,NA\n',
        "\ufeffPath;Label\r\ncats\\a.jpg;cat\r\nb, e\u0301.jpg;cat\r\n;\r\nc.jpg;NA\r\n",
        "sep=;\nOur labels;;\n\n Label ;note;File name\ncat ;x;cats/a.jpg\ncat;;b, "
        "é.jpg\nNA;;file:/photos/dogs/c.jpg\n;;dogs/a.jpg",
        "path\tlabel\rcats/a.jpg\tcat\rb, é.jpg\tcat\rc.jpg\tNA\r",
    ],
)
def test_a_csv_as_spreadsheets_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    matched = labels.match(labels.read_csv(tmp_path / "labels.csv"), INDEXED)
    assert matched.by_path.to_dict() == {INDEXED[0]: "cat", INDEXED[1]: "cat", INDEXED[3]: "NA"}


def test_a_key_with_no_folder_has_no_label():
    assert labels.from_folders(["sku-1", "cat/a.jpg"]).by_path.to_dict() == {"cat/a.jpg": "cat"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"c.jpg,dog\n", "no header"),
        ("path,label\né.jpg,x".encode("cp1252"), "CSV UTF-8"),
        (b"path,label\nb, e.jpg,cat\n", "line 2: more cells"),
        (b"path,label\na.jpg,cat\n", "give more of the path"),
        (b"path,label\nc.jpg,cat\nc.jpg,dog\n", "labelled both"),
    ],
)
def test_an_unclear_csv_says_why(tmp_path, content, message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(CbirError, match=message):
        labels.match(labels.read_csv(tmp_path / "labels.csv"), INDEXED)


def test_labels_that_look_alike_are_kept_apart_and_named():
    matched = labels.match(zip(INDEXED, ["cat", "Cat.", "dog", "dog"], strict=True), INDEXED)
    assert matched.lookalikes == [["Cat.", "cat"]]


def test_labels_that_match_no_image_are_kept_for_reporting():
    assert labels.match([("c.jpg", "dog"), ("ts/a.jpg", "cat")], INDEXED).unmatched == ("ts/a.jpg",)


def test_of_the_columns_label2_and_label_the_second_is_the_label(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label2,label\na.jpg,indoor,7\n")
    assert labels.read_csv(tmp_path / "labels.csv") == [("a.jpg", "7")]
