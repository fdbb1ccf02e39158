"""Decode in a child process, so that a file which kills its decoder kills nothing else."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

from cbir_spark.errors import BadImageError
from cbir_spark.imaging.decode import Picture, View, decode

KILLED = "decoding it kills the worker, by its memory or a fault in the decoder"
_TRIES = 2  # The first death may be another process's doing.


class IsolatedDecoder:
    def __init__(self) -> None:
        self._child: ProcessPoolExecutor | None = None

    def decode(self, data: bytes, name: str, views: list[View]) -> Picture:
        for _ in range(_TRIES):
            # Forked, because a new interpreter could not import the main module of Spark's worker.
            self._child = self._child or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
            with suppress(BrokenProcessPool, MemoryError):
                return self._child.submit(decode, data, name, views).result()
            self.close()
        raise BadImageError(KILLED)

    def close(self) -> None:
        if self._child:
            self._child.shutdown()
        self._child = None
