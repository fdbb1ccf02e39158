"""The contract of writing: two indexes of one source, at which the engines take turns.

Each step is made on one index by Spark, and on the other by the embedded engine. The next step
swaps them, so each engine always continues the other's table.
"""

import pandas as pd
from archives import images, write
from pictures import blobs, encoded
from tables import stored

from cbir_spark import ImageIndex
from cbir_spark.indexing import upkeep


def take_turns(spark, root, put, delete, scratch, monkeypatch):
    """`put` and `delete` change a file under `root`, which is a folder or on S3."""
    places, engines = [f"{root}/one", f"{root}/other"], [spark, None]

    def step(work):
        engines.reverse()
        results = [work(ImageIndex(*pair)) for pair in zip(engines, places, strict=True)]
        assert results[0] == results[1]
        if hasattr(results[0], "changes"):
            pd.testing.assert_frame_equal(results[0].changes, results[1].changes)
        assert stored(places[0]) == stored(places[1])
        return results[0]

    files = {f"{number}.jpg": encoded(blobs(number)) for number in range(5)}
    files |= {"it's é.jpg": encoded(blobs(5)), "bad.jpg": b"<html>", "notes.txt": b"No image"}
    files["a.zip"] = write(scratch / "a.zip", images([6, 7])).read_bytes()
    for name, content in files.items():
        put(f"photos/{name}", content)
    first = step(lambda index: index.update(f"{root}/photos", archives=True, exclude="4.jpg"))
    assert (first.added, first.failed, first.skipped) == (7, 1, 3)

    files |= {"0.jpg": encoded(blobs(20)), "new.jpg": encoded(blobs(21))}
    for name in ("0.jpg", "new.jpg"):
        put(f"photos/{name}", files[name])
    delete("photos/1.jpg")
    del files["1.jpg"]
    second = step(lambda index: index.update(f"{root}/photos", features="correlogram"))
    assert (second.added, second.updated, second.removed, second.problems) == (1, 6, 1, ())

    for name, content in files.items():
        put(f"moved/{name}", content)
    assert step(lambda index: index.move(f"{root}/photos", f"{root}/moved")) == 10
    assert step(lambda index: index.drop(f"{root}/moved/2.jpg")) == 1

    monkeypatch.setattr(upkeep, "SPARE_FILES", 0)
    options = {"drop_features": "correlogram", "retain_days": 0}
    last = step(lambda index: index.update(f"{root}/moved", **options))
    assert (last.added, last.removed, last.problems) == (1, 0, ())

    for place in places:
        on_spark, embedded = ImageIndex(spark, place).status(), ImageIndex.local(place).status()
        assert on_spark == embedded
        assert (embedded.indexed, embedded.table_files, embedded.features) == (7, 1, [])
        changes = [(run["run"][:4], run["inserted"], run["deleted"]) for run in embedded.runs]
        assert changes == [
            ("inde", 1, 0),
            ("drop", 0, 1),
            ("move", 0, 0),
            ("inde", 1, 1),
            ("inde", 10, 0),
        ]
    return places
