"""Which files of a large set are worth proving against each other.

Thumbnails cannot tell the members of a crowd apart, so this goes by the files themselves.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats, Integers
from cbir_spark.copies.candidates import signatures as candidates
from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.proof.planes import planes
from cbir_spark.errors import BadImageError, UnreadableError
from cbir_spark.imaging.decode import turned
from cbir_spark.imaging.image_file import ImageFile

_NEIGHBOURS = 3  # Each file is tried against so many, which keeps a crowd's cost linear.
_SIDE = 256  # Pixels. That is fine enough to tell the digits on a page apart.
_SKETCH_LENGTH = 1024  # Samples, which take 4 KB for each file.


class Neighbours:
    def __init__(self, component: Component) -> None:
        self._is_small = len(component.records) <= _NEIGHBOURS + 1
        self._sketches: dict[str, Floats] = {}
        self._encodings: dict[str, str] = {}
        if not self._is_small:
            varied = _most_varied(component)
            for digest, file, samples in _opened(component):
                self._sketches[digest], self._encodings[digest] = samples[varied], _encoding(file)

    def of(self, queries: list[str], targets: list[str]) -> dict[str, list[str]]:
        """A picture that is among the targets is its own neighbour."""
        if self._is_small:
            return dict.fromkeys(queries, targets)
        queries, targets = (
            [digest for digest in some if digest in self._sketches] for some in (queries, targets)
        )
        found = self._nearest(queries, targets, _NEIGHBOURS + 1)
        # Files that were saved alike share their noise, so they crowd out their own originals.
        batches = defaultdict(list)
        for digest in queries:
            batches[self._encodings[digest]].append(digest)
        for encoding, batch in batches.items():
            if len(batch) > _NEIGHBOURS:
                others = [digest for digest in targets if self._encodings[digest] != encoding]
                for digest, nearest in self._nearest(batch, others, _NEIGHBOURS).items():
                    found[digest] = nearest + found[digest][:2]
        return found

    def _nearest(self, queries: list[str], targets: list[str], wanted: int) -> dict[str, list[str]]:
        if not (queries and targets):
            return {digest: [] for digest in queries}
        asked, offered = (
            np.array([self._sketches[digest] for digest in some]) for some in (queries, targets)
        )
        centre = offered.mean(axis=0)  # Keeps float32 accurate in small differences.
        _, found, _ = candidates.nearest(asked - centre, offered - centre, wanted)
        return {
            query: [targets[position] for position in positions]
            for query, positions in zip(queries, found.reshape(len(queries), -1), strict=True)
        }


def _encoding(file: ImageFile) -> str:
    return f"{file.format} {file.size} {hash(repr(getattr(file.header, 'quantization', None)))}"


def _opened(component: Component) -> Iterator[tuple[str, ImageFile, Floats]]:
    """Yield each picture that can be read, with its file and its planes at one size, flattened."""
    for digest in sorted(component.records):
        with suppress(UnreadableError, BadImageError):
            file = component.open_file(digest)
            # A box filter would alias, and differently for each size of one picture.
            small = file.srgb_pixels.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS, None, 3)
            yield digest, file, planes(turned(small, file.upright), with_alpha=True).ravel()


def _most_varied(component: Component) -> Integers:
    """Return the samples with the greatest variance across the component.

    The rest is what a crowd shares. It holds only the noise of saving, which would drown a digit.
    """
    pictures, (total, squares) = 0, np.zeros((2, 4 * _SIDE**2))
    for _, _, samples in _opened(component):
        pictures += 1
        total += samples
        squares += np.square(samples, dtype=np.float64)
    scatter = squares - np.square(total) / max(pictures, 1)
    return np.argpartition(scatter, -_SKETCH_LENGTH)[-_SKETCH_LENGTH:]
