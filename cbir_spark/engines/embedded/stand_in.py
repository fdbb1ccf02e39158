"""A plainly named folder of links, for a table whose own path deltalake cannot take.

deltalake turns a path into a URL. With a bracket in it, it panics, and with # or ? it finds no
history. It resolves a link to the whole folder, but not the links inside one.
"""

import os
import re
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_PLAIN = re.compile(r"[\w /.,+&=@:'()~-]*")


def is_plain(path: str) -> bool:
    return _PLAIN.fullmatch(path) is not None


class StandIn:
    def __init__(self, folder: str) -> None:
        self._real, self._own = Path(folder), Path(tempfile.mkdtemp(prefix="cbir-"))
        weakref.finalize(self, _remove, self._own, os.getpid())

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return StandIn, (str(self._real),)

    def path(self) -> str:
        """Return the stand-in, with a link to each thing that the real folder holds now."""
        self._own.mkdir(0o700, exist_ok=True)  # A long-lived process may have had /tmp cleaned.
        for link in self._own.iterdir():
            if not link.exists():
                link.unlink(missing_ok=True)
        for entry in self._real.iterdir():
            with suppress(FileExistsError):
                (self._own / entry.name).symlink_to(entry)
        return str(self._own)

    def hand_over(self) -> None:
        """Move the files that deltalake has written to the real folder."""
        for entry in self._own.iterdir():
            if not entry.is_symlink():
                shutil.move(entry, self._real / entry.name)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A fork shares the folder.
        shutil.rmtree(folder, ignore_errors=True)
