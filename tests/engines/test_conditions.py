"""A filter is Spark's SQL, and means the same on both engines."""

import pytest
from pictures import blobs, save

from cbir_spark import CbirError, ImageIndex
from cbir_spark.cli import main
from cbir_spark.errors import NeedsSparkError

SIZES = {"a_b": (90, 60), "axb": (60, 90), "it's": (64, 64), "A.B": (128, 64)}
# Most of these would mean something else in DuckDB's own dialect.
CHOSEN = {
    "width / height > 1.2": {"a_b", "A.B"},
    "1.0 * width / height >= 1.5 AND (width / 1.0) BETWEEN 1 AND 100": {"a_b"},
    "upper('ß') = 'SS' AND NOT 'İx' ILIKE 'ix' AND 'İx' ILIKE 'İX' AND width = 64": {"it's"},
    "contains(path, '${x}')": set(),
    'format = "PNG"': {"A.B"},
    "`WIDTH` BETWEEN 61 AND 90 AND NOT little_content": {"a_b", "it's"},
    r"path LIKE '%/a\_b.%'": {"a_b"},
    r"path NOT LIKE '%/a\\_b.%'": {"axb", "it's", "A.B"},
    r"path LIKE '%it\'s.jpg' OR lower(path) RLIKE '/a\\.b\\.png$'": {"it's", "A.B"},
    "path ILIKE '%/a_b.%' AND endswith(path, 'jpg')": {"a_b", "axb"},
    "share[13] = 1 AND share[12] < 1": set(SIZES),
    "border_colour <=> NULL AND format IN ('PNG', 'GIF')": {"A.B"},
    "modified > current_date() - INTERVAL 2 DAYS AND year(modified) > 2020": set(SIZES),
    "modified < TIMESTAMP '2020-01-01 00:00:00' OR modified < '2020-01-01'": set(),
    "modified > now() + INTERVAL 1 DAY - INTERVAL 20 HOURS 300 MINUTES": set(SIZES),
    "date(modified) >= to_date('2020-01-01') AND format IS DISTINCT FROM 'JPEG'": {"A.B"},
    "if(width > height, length(format), 0) - (1 + 1) = 2": {"a_b"},
    "CASE WHEN width % 64 = 0 THEN greatest(width, height) > 100 END -- a remark": {"A.B"},
}


@pytest.fixture(scope="module")
def location(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conditions")
    for number, (name, size) in enumerate(SIZES.items()):
        save(blobs(number, size), folder / f"photos/{name}.{'png' if name == 'A.B' else 'jpg'}")
    ImageIndex.local(folder / "index").update(folder / "photos")
    return folder / "index"


def names(hits):
    return {hit.path.rpartition("/")[2][:-4] for hit in hits}


@pytest.mark.contract
def test_each_condition_chooses_the_same_images(index):
    found = {condition: names(index.search(blobs(1), where=condition)) for condition in CHOSEN}
    assert found == CHOSEN


@pytest.mark.contract
def test_a_mistake_is_named(index):
    for condition in ("colour = 3", "width >", "width", "true; DROP TABLE t"):
        with pytest.raises(CbirError, match="filter is not valid"):
            index.search(blobs(1), where=condition)


@pytest.mark.parametrize(
    "condition",
    [
        "CAST(width / 50 AS int) = 1",  # DuckDB rounds, and Spark truncates.
        "width / height >= 16.0 / 9",  # Spark rounds the second to six places.
        r"path RLIKE '\\bStra\\b'",
        "path RLIKE '(?i)été'",
        "share[frames] > 0",
        "width > '63.6'",  # DuckDB rounds the text.
        "modified > '24-01-01'",
        "width AND textured",
        "path[0] = '/'",
        "path RLIKE '[a-z&&[^b]]'",
        "path RLIKE 'a(?!x)'",
        "path IN (SELECT path FROM read_csv('labels.csv'))",
        "getenv('HOME') = path",
    ],
)
def test_what_might_mean_something_else_is_left_to_spark(index, condition):
    with pytest.raises(NeedsSparkError, match="Only Spark can evaluate"):
        index.search(blobs(1), where=condition)


def test_auto_turns_to_spark_for_such_a_condition(spark, location, tmp_path, capsys):
    query = save(blobs(1), tmp_path / "query.jpg")
    command = ["query", str(query), "--index", str(location), "--format", "csv", "--where"]
    main([*command, "CAST(width / 50 AS int) = 1"])
    printed = capsys.readouterr()
    assert (len(printed.out.splitlines()), "so this runs on Spark" in printed.err) == (4, True)
    with pytest.raises(SystemExit):
        main([*command, "CAST(width / 50 AS int) = 1", "--engine", "local"])
    assert "use --engine spark" in capsys.readouterr().err
