"""Remaking one file from another: resizing and saving it as the other was, to compare the two."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from PIL import Image

from cbir_spark.arrays import Floats
from cbir_spark.copies.proof.planes import PATCH, luma, patch_detail, patch_means
from cbir_spark.imaging.decode import turned
from cbir_spark.imaging.image_file import ImageFile, turned_size
from cbir_spark.imaging.resaving import resave

Box = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels.

_FILTERS = tuple(Image.Resampling)
WINDOW = 32 * PATCH  # Pixels a side: enough patches to tell a direction by.
_TILE = 64 * PATCH
OFF_GRID = 3  # Pixels: a shift that takes a picture off JPEG's grid of 8.
ROUNDING_NOISE = 0.15  # The mean square by which two sound roundings to 8 bits differ.
DETAILED_FROM = 2.0  # Grey levels between neighbours. Flatter patches come out alike however saved.

_T = Image.Transpose
_INVERSE: dict[Image.Transpose | None, Image.Transpose] = {
    _T.ROTATE_90: _T.ROTATE_270,
    _T.ROTATE_270: _T.ROTATE_90,
}


def inverse(turn: Image.Transpose | None) -> Image.Transpose | None:
    return _INVERSE.get(turn, turn)


class Remake:
    """`copy` as it would be if it had been made from `source`, upright, by `turn`.

    Everything is in the orientation that the copy is stored in, which is that of its blocks.
    """

    def __init__(
        self, source: ImageFile, copy: ImageFile, turn: Image.Transpose | None = None
    ) -> None:
        self.source, self.copy, self._turn = source, copy, turn
        self._same_profile = source.profile == copy.profile
        self.actual = copy.pixels if self._same_profile else copy.srgb_pixels

    @property
    def keeps_size(self) -> bool:
        return turned_size(self.source.size, self._turn) == self.copy.size

    @property
    def fitted(self) -> Image.Image:
        """The source at the copy's size, by whichever of the usual filters comes nearest."""
        return self._fit[0]

    @property
    def filter(self) -> Image.Resampling | None:
        return self._fit[1]

    def unfiltered(self) -> Floats:
        """Return the window's luma from single pixels of the source, which keep all its detail."""
        points = self._turned_source().resize(self.actual.size, Image.Resampling.NEAREST)
        return luma(points.crop(self._window))

    def _turned_source(self) -> Image.Image:
        pixels = self.source.pixels if self._same_profile else self.source.srgb_pixels
        if self._turn is not None or self.source.upright != self.copy.upright:
            for turn in (self.source.upright, self._turn, inverse(self.copy.upright)):
                pixels = turned(pixels, turn)
        return pixels

    @cached_property
    def _fit(self) -> tuple[Image.Image, Image.Resampling | None]:
        pixels = self._turned_source()
        if pixels.size == self.actual.size:
            return pixels, None
        left, top, right, bottom = box = _most_detailed(self.actual, WINDOW // 4)
        across, down = pixels.width / self.actual.width, pixels.height / self.actual.height
        area = (left * across, top * down, min(right * across, pixels.width))
        actual = luma(self.actual.crop(box))

        def misfit(method: Image.Resampling) -> float:
            part = pixels.resize(
                (right - left, bottom - top), method, (*area, min(bottom * down, pixels.height))
            )
            saved = resave(part, self.copy) if self.copy.is_jpeg else part
            return _mean_square(luma(saved), actual)

        nearest = min(_FILTERS, key=misfit)
        return pixels.resize(self.actual.size, nearest), nearest

    def remade(self, box: Box) -> Image.Image:
        """Return part of the fitted source after saving. The box starts on the grid of patches."""
        if not self.copy.is_jpeg:
            return self._remade_whole.crop(box)
        wider, within = with_margin(box, self.actual.size)  # Chroma is smoothed across blocks.
        return resave(self.fitted.crop(wider), self.copy).crop(within)

    def tiles(self) -> Iterator[Box]:
        width, height = self.actual.size
        for top in range(0, height, _TILE):
            for left in range(0, width, _TILE):
                yield left, top, min(left + _TILE, width), min(top + _TILE, height)

    @cached_property
    def is_unchanged(self) -> bool:
        """Whether the source has the copy's very pixels, even those hidden under alpha."""
        return self.keeps_size and all(
            _equal(self.fitted.crop(box), self.actual.crop(box)) for box in self.tiles()
        )

    @cached_property
    def is_exact(self) -> bool:
        """Whether remaking gives the copy's very pixels."""
        rest = () if self._window == (0, 0, *self.actual.size) else self.tiles()
        return _equal(*self.sample[1:]) and all(
            _equal(self.remade(box), self.actual.crop(box)) for box in rest
        )

    @cached_property
    def exact_share(self) -> float:
        """In the window."""
        return exact_share(*self.sample[1:])

    @cached_property
    def misfit(self) -> float:
        """The mean square difference of the fitted source from the copy."""
        return _mean_square(self.lumas[0], self.lumas[2]) + ROUNDING_NOISE

    @cached_property
    def noise(self) -> float:
        """The mean square difference that saving makes."""
        return _mean_square(self.lumas[0], self.lumas[1]) + ROUNDING_NOISE

    @property
    def residual(self) -> float:
        """The remake's difference from the copy, as a share of the source's."""
        return float(np.sqrt(_mean_square(*self.lumas[1:]) / self.misfit))

    @property
    def excess(self) -> float:
        """How many times further the copy is from the source than saving alone takes it."""
        return float(np.sqrt(self.misfit / self.noise))

    @cached_property
    def ghost(self) -> float:
        """Saving's noise on the copy's JPEG grid, over that off it: Farid's JPEG ghost.

        It is about 1, unless the source has been through such a save already.
        """
        part = self.sample[0]
        if not self.copy.is_jpeg or min(part.size) < 2 * PATCH:
            return 1.0
        shifted = part.crop((OFF_GRID, OFF_GRID, *part.size))
        off_grid = _mean_square(luma(shifted), luma(resave(shifted, self.copy)))
        return float(np.sqrt(self.noise / (off_grid + ROUNDING_NOISE)))

    @cached_property
    def lumas(self) -> list[Floats]:
        """Those of the sample."""
        return [luma(part) for part in self.sample]

    @cached_property
    def _window(self) -> Box:
        return _most_detailed(self.actual, WINDOW)

    @cached_property
    def sample(self) -> tuple[Image.Image, Image.Image, Image.Image]:
        """In the window: the fitted source, the remake and the copy."""
        box = self._window
        return self.fitted.crop(box), self.remade(box), self.actual.crop(box)

    @cached_property
    def _remade_whole(self) -> Image.Image:
        return resave(self.fitted, self.copy)


def exact_share(remade: Image.Image, actual: Image.Image) -> float:
    """Return the share that is exactly alike, of the patches with detail in either picture."""
    wrong = np.asarray(remade.convert("RGBA")) != np.asarray(actual.convert("RGBA"))
    exact = patch_means(wrong.view(np.uint32)[..., 0].astype(np.float32)) == 0
    detailed = np.maximum(patch_detail(luma(remade)), patch_detail(luma(actual))) >= DETAILED_FROM
    return float(exact[detailed].mean() if detailed.any() else exact.all())


def is_more_exact(share: float, reverse_share: float) -> bool:
    """Say whether a share is clearly greater. A fine save can be undone in many patches too."""
    return 1 - share < (1 - reverse_share) / 2


def with_margin(box: Box, size: tuple[int, int]) -> tuple[Box, Box]:
    """Return the box with a patch more on each side that has room, and its place in that."""
    left, top, right, bottom = box
    x, y = max(left - PATCH, 0), max(top - PATCH, 0)
    wider = x, y, min(right + PATCH, size[0]), min(bottom + PATCH, size[1])
    return wider, (left - x, top - y, right - x, bottom - y)


def _most_detailed(image: Image.Image, side: int) -> Box:
    """Return the most detailed square on the grid of patches, or as much of one as fits."""
    left = top = 0
    if max(image.size) > side:
        step = side // PATCH  # The image is looked at with PATCH pixels to a square's side.
        small = image.resize(
            (max(image.width // step, 1), max(image.height // step, 1)), Image.Resampling.NEAREST
        )
        detail = patch_detail(luma(small))
        row, column = np.unravel_index(detail.argmax(), detail.shape)
        left, top = (
            min(int(position) * side, max(length - side, 0) // PATCH * PATCH)
            for position, length in ((column, image.width), (row, image.height))
        )
    return left, top, min(left + side, image.width), min(top + side, image.height)


def _equal(one: Image.Image, other: Image.Image) -> bool:
    if one.mode != other.mode:
        one, other = one.convert("RGBA"), other.convert("RGBA")
    return one.tobytes() == other.tobytes()


def _mean_square(one: Floats, other: Floats) -> float:
    return float(np.square(one - other).mean())
