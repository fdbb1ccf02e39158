"""A manifest: a list of the exported images, which stay where they are."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cbir_spark.advice import option
from cbir_spark.curation.export.parcels import Parcel
from cbir_spark.engines.interface import Engine
from cbir_spark.errors import CbirError
from cbir_spark.files import csv_files, listing, writing
from cbir_spark.table.location import Location

_SCHEMA = pa.schema(
    dict.fromkeys(("path", "split", "label", "content_hash"), pa.string())
    | {"companions": pa.list_(pa.string())}
)


def is_file(place: str) -> bool:
    """Say whether a place is named as a manifest's file. Any other manifest is a Delta table."""
    return place.lower().endswith((".csv", ".parquet"))


def check_vacant(location: Location, engine: Engine, overwrite: bool) -> None:
    if not is_file(location.text):
        engine.table(location).check_takes_results(overwrite)
    elif listing.describe(location.text, engine.storage) and not overwrite:
        raise CbirError(
            f"{location} already exists: name another file, or add {option('overwrite', True)}."
        )


def write(location: Location, parcels: Sequence[Parcel], engine: Engine, overwrite: bool) -> None:
    """Write it whole, or not at all."""
    records = [
        (picture.path, split, label, picture.content_hash, [one.path for one in companions])
        for (picture, *companions), split, label, _ in parcels
    ]
    rows = pd.DataFrame(records, columns=_SCHEMA.names, dtype=object)
    if location.text.lower().endswith(".csv"):
        writing.put(location.text, "".join(csv_files.lines(rows)).encode(), engine.storage)
        return
    table = pa.Table.from_pandas(rows, _SCHEMA, preserve_index=False).replace_schema_metadata()
    if is_file(location.text):
        pq.write_table(table, content := pa.BufferOutputStream())
        writing.put(location.text, content.getvalue().to_pybytes(), engine.storage)
        return
    with (results := engine.table(location)).translating_errors():
        results.save(table, overwrite)
