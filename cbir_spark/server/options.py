"""The options of `cbir serve`. They need none of the extra `server`."""

from dataclasses import dataclass

from cbir_spark.advice import option
from cbir_spark.api.curation_options import splits_option
from cbir_spark.api.options import labels_option
from cbir_spark.errors import CbirError
from cbir_spark.options import FILE, NATURAL, Kind, Options, Place, declare

_LAST_PORT = 65_535


@dataclass(frozen=True, kw_only=True)
class ServeOptions(Options):
    port: int = declare(NATURAL, "With 0, any free one is taken.", 8765)
    host: str = declare(
        Kind(str, "H"),
        "The address to listen on. Beyond this machine, nothing is encrypted.",
        "127.0.0.1",
    )
    decisions: Place | None = declare(
        FILE,
        "The CSV file that keeps the review's decisions. The default is in this folder, and has "
        "the index's name.",
    )
    labels: str | None = labels_option("Filter by these labels, check them, and lose none of them")
    splits: str | None = splits_option("Each image's split")

    def check(self) -> None:
        if self.port > _LAST_PORT:
            raise CbirError(f"{option('port')} cannot be {self.port}: give one up to {_LAST_PORT}.")
        if not self.host.strip():  # A socket would take that for every address.
            raise CbirError(f"{option('host')} is empty: give an address, or leave it out.")
