"""Where a table is: a folder, a URI or a name in Spark's catalog."""

import os
import re
from dataclasses import dataclass

from cbir_spark.files import paths

_FILE_ENDINGS = (".delta", ".csv", ".json", ".parquet")
_QUOTED = r"`(?:[^`]|``)+`"
_PART = rf"(?:[\w-]+|{_QUOTED})"
_TABLE_NAME = re.compile(rf"{_PART}(?:\.{_PART}){{1,2}}")


@dataclass(frozen=True)
class Location:
    text: str  # A canonical path, or the name as given.
    in_catalog: bool

    @classmethod
    def parse(cls, location: str | os.PathLike[str]) -> "Location":
        """Tell a catalog name from a path.

        `schema.table` and `catalog.schema.table` are names, unless such a folder exists.
        """
        if isinstance(location, str) and _TABLE_NAME.fullmatch(location):
            is_folder = location.endswith(_FILE_ENDINGS) or os.path.exists(location)
            if not is_folder:
                return cls(location, in_catalog=True)
        return cls(paths.canonical(location), in_catalog=False)

    @property
    def is_local(self) -> bool:
        return not self.in_catalog and not paths.is_uri(self.text)

    @property
    def sql(self) -> str:
        if self.in_catalog:
            return quoted_name(self.text)
        return "delta." + _quoted(paths.for_spark(self.text))

    @property
    def schema_sql(self) -> str:
        return ".".join(_quoted_parts(self.text)[:-1])

    def __str__(self) -> str:
        return self.text


def quoted_name(name: str) -> str:
    return ".".join(_quoted_parts(name))


def _quoted_parts(name: str) -> list[str]:
    parts = re.findall(rf"{_QUOTED}|[^.]+", name)
    return [part if re.fullmatch(_QUOTED, part) else _quoted(part) for part in parts]


def _quoted(text: str) -> str:
    return "`" + text.replace("`", "``") + "`"
