"""Reading a local index through the `deltalake` package, with no JVM."""

import os
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow import fs

from cbir_spark.errors import NeedsSparkError
from cbir_spark.imaging.statistics import OPTIONAL, RECIPE
from cbir_spark.storage import schema
from cbir_spark.storage.location import Location
from cbir_spark.storage.snapshots import Snapshot

_BYTES_PER_IMAGE = 6000  # Statistics in memory, with the copies made while they load.


class LocalSnapshot(Snapshot):
    def __init__(self, location: Location, version: int | None) -> None:
        if not location.is_local:
            raise NeedsSparkError(f"{location} is not a local folder: use --engine spark.")
        schema.check_present(location)
        try:
            table = DeltaTable(location.text, version=version)
        except (DeltaError, OverflowError) as error:
            raise (
                schema.no_index(location)
                if version is None
                else schema.no_version(location, version)
            ) from error
        schema.check_format(table.metadata().configuration, location)
        super().__init__(location, table.version())
        try:
            self._dataset = table.to_pyarrow_dataset(
                filesystem=fs.SubTreeFileSystem(location.text, fs.LocalFileSystem())
            )
            self._rows = self._dataset.count_rows()
        except DeltaError as error:
            raise NeedsSparkError(
                f"{location} uses Delta features that need Spark: use --engine spark."
            ) from error
        except FileNotFoundError as error:
            raise schema.no_version(location, self.version) from error
        if self._rows * _BYTES_PER_IMAGE > _memory() / 2:
            raise NeedsSparkError(
                f"{location} is too large for this machine's memory: use --engine spark."
            )

    def read(
        self, columns: Sequence[str], only: tuple[str, Sequence[str]] | None = None
    ) -> pa.Table:
        wanted = pc.field("status") == schema.INDEXED
        if only:
            wanted &= pc.field(only[0]).isin(pa.array(only[1], pa.string()))
        return self._dataset.to_table(list(columns), wanted, batch_size=8192)

    def _take_census(self) -> schema.Census:
        table = self.read(["recipe", *OPTIONAL])
        recipes = table["recipe"].to_numpy()
        lacking = {name: table[name].null_count for name in OPTIONAL}
        return schema.Census(
            len(recipes), int((recipes < RECIPE).sum()), int(recipes.max(initial=0)), lacking
        )


def _memory() -> int:
    """The machine's, or the container's share of it."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        with open("/sys/fs/cgroup/memory.max") as limit:
            return min(physical, int(limit.read()))
    except (OSError, ValueError):
        return physical
