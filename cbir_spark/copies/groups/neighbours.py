"""Which files of a large set are worth proving against each other.

Thumbnails cannot tell near-duplicates apart, so this goes by the files themselves.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats, Integers
from cbir_spark.copies.candidates.nearest_neighbours import nearest
from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.proof.planes import planes
from cbir_spark.errors import BadImageError, UnreadableError
from cbir_spark.imaging.decode import turned
from cbir_spark.imaging.image_file import ImageFile

_NEIGHBOURS = 3  # Each file is tried against so many, which keeps the cost linear.
_SIDE = 256  # Pixels. That is fine enough to tell the digits on a page apart.
_SKETCH_LENGTH = 1024  # Samples, which take 4 KB for each file.
_HELD = 256  # Pictures, in at most 64 MB, by which the samples of all are chosen.


class _Sketch(NamedTuple):
    samples: Floats
    encoding: str


class Neighbours:
    def __init__(self, component: Component) -> None:
        self._component = component

    def of(self, queries: list[str], targets: list[str]) -> dict[str, list[str]]:
        """Return each query's nearest targets. One that is among them is its own neighbour."""
        if len(self._component.records) <= _NEIGHBOURS + 1 or not queries:
            return dict.fromkeys(queries, targets)
        queries, targets = (
            [digest for digest in some if digest in self._sketches] for some in (queries, targets)
        )
        found = self._nearest(queries, targets, _NEIGHBOURS + 1)
        # Files that were saved alike share their noise, so they crowd out their own originals.
        batches = defaultdict(list)
        for digest in queries:
            batches[self._sketches[digest].encoding].append(digest)
        for encoding, batch in batches.items():
            if len(batch) > _NEIGHBOURS:
                others = [
                    digest for digest in targets if self._sketches[digest].encoding != encoding
                ]
                for digest, closest in self._nearest(batch, others, _NEIGHBOURS).items():
                    found[digest] = closest + found[digest][:2]
        return found

    @cached_property
    def _sketches(self) -> dict[str, _Sketch]:
        """The sketch of each picture that can be read."""
        opened = _opened(self._component)
        first = list(islice(opened, _HELD))
        varied = _most_varied([small for _, _, small in first])
        return {
            digest: _Sketch(_samples(small)[varied], encoding)
            for digest, encoding, small in chain(first, opened)
        }

    def _nearest(self, queries: list[str], targets: list[str], wanted: int) -> dict[str, list[str]]:
        if not (queries and targets):
            return {digest: [] for digest in queries}
        asked, offered = (
            np.array([self._sketches[digest].samples for digest in some])
            for some in (queries, targets)
        )
        centre = offered.mean(axis=0)  # Keeps float32 accurate in small differences.
        _, found, _ = nearest(asked - centre, offered - centre, wanted)
        return {
            query: [targets[position] for position in positions]
            for query, positions in zip(queries, found.reshape(len(queries), -1), strict=True)
        }


def _encoding(file: ImageFile) -> str:
    return f"{file.format} {file.size} {hash(repr(getattr(file.header, 'quantization', None)))}"


def _opened(component: Component) -> Iterator[tuple[str, str, Image.Image]]:
    """Yield each picture that can be read, with its encoding and its pixels at one size."""
    for digest in sorted(component.records):
        with suppress(UnreadableError, BadImageError):
            file = component.open_file(digest)
            # A box filter would alias, and differently for each size of one picture.
            small = file.srgb_pixels.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS, None, 3)
            yield digest, _encoding(file), turned(small, file.upright)


def _samples(small: Image.Image) -> Floats:
    return planes(small, with_alpha=True).ravel()


def _most_varied(pictures: list[Image.Image]) -> Integers:
    """Return the samples with the greatest variance across the pictures.

    The rest is what they all share. It holds only the noise of saving, which would drown a digit.
    """
    total, squares = np.zeros((2, 4 * _SIDE**2))
    for samples in map(_samples, pictures):
        total += samples
        squares += np.square(samples, dtype=np.float64)
    scatter = squares - np.square(total) / max(len(pictures), 1)
    return np.argpartition(scatter, -_SKETCH_LENGTH)[-_SKETCH_LENGTH:]
