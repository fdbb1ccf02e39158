"""The proof, on two files themselves, that one adds nothing to the other.

It has three parts: the same picture everywhere, the direction, and nothing else lost.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from PIL import Image

from cbir_spark.copies.proof import lineage, sameness
from cbir_spark.copies.proof.remaking import Remake, inverse
from cbir_spark.copies.proof.sameness import Change
from cbir_spark.errors import BadImageError
from cbir_spark.imaging import metadata
from cbir_spark.imaging.filters import one_thread
from cbir_spark.imaging.image_file import ImageFile, turned_size

_MEGAPIXELS_HELD = 150  # At four bytes each, which leaves a worker under 1 GB.
# In all frames of one file. A small file can hold far more, which would take minutes to decode.
_MEGAPIXELS_IN_FRAMES = 300
_ITEMS_NAMED = 3


class Relation(StrEnum):
    IDENTICAL = "identical"
    RESAVED = "resaved"
    EDITED = "edited"
    UNVERIFIED = "unverified"


@dataclass(frozen=True)
class Proof:
    """Each pair holds the first file's value, then the second's."""

    relation: Relation
    reason: str = ""  # If unverified, what stood in the way.
    order: int = 0  # 1 if the first came first, -1 if the second did, 0 if nothing shows it.
    equally_good: bool = False
    extras: tuple[str, str] = ("", "")  # What each has, its picture aside, that the other lacks.
    change: Change | None = None  # If edited.

    @property
    def is_same_picture(self) -> bool:
        return self.relation in (Relation.IDENTICAL, Relation.RESAVED)

    @property
    def first_replaces_second(self) -> bool:
        return self.is_same_picture and self.order >= 0 and not self.extras[1]

    def reversed(self) -> "Proof":
        return replace(self, order=-self.order, extras=self.extras[::-1])


def have_one_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Say whether one size is the other scaled, to within a pixel's rounding on each side."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(sum(first), sum(second))


@one_thread()
def prove(first: ImageFile, second: ImageFile) -> Proof:
    try:
        _check_memory(first, second, None)
        return _prove(Remake(first, second), Remake(second, first))
    except BadImageError as error:
        return Proof(Relation.UNVERIFIED, str(error))


@one_thread()
def likely_order(
    first: ImageFile, second: ImageFile, turn: Image.Transpose | None, firm: bool = False
) -> int:
    """Return Proof.order for an edit. `turn` lays the first picture on the second.

    If `firm`, only pixels that are remade exactly count.
    """
    try:
        _check_memory(first, second, turn)
        forward, backward = Remake(first, second, turn), Remake(second, first, inverse(turn))
        by_signs = lineage.firm_order if firm else lineage.likely_order
        return lineage.exact_order(forward, backward) or by_signs(forward, backward)
    except BadImageError:
        return 0


@one_thread()
def marks(first: ImageFile, second: ImageFile) -> tuple[bool, bool]:
    """Say which of two files has detail where the proof has found their content to differ."""
    if first.area < second.area:
        return sameness.marks_on_bare_ground(Remake(second, first))[::-1]
    return sameness.marks_on_bare_ground(Remake(first, second))


def _prove(forward: Remake, backward: Remake) -> Proof:
    first, second = forward.source, forward.copy
    smaller_first = first.area < second.area
    order = lineage.exact_order(forward, backward)
    if order is None:
        if change := sameness.visible_change(backward if smaller_first else forward):
            return Proof(Relation.EDITED, change=change)
        order = lineage.approximate_order(forward, backward)
        if not order:
            return Proof(Relation.UNVERIFIED, "neither can be remade from the other")
        remake = forward if order > 0 else backward
        if sameness.is_too_small_to_tell(remake):
            return Proof(Relation.UNVERIFIED, "one is too small to show that", order)
        if not sameness.explained_by_saving(remake):
            return Proof(Relation.UNVERIFIED, "they differ by more than saving explains", order)
    elif order == 0 and not forward.keeps_size:
        order = 1 if smaller_first else -1
        return Proof(Relation.UNVERIFIED, "each can be remade from the other", order)

    frames = min(first.frames, second.frames)
    if min(first.total_area, second.total_area) > _MEGAPIXELS_IN_FRAMES * 1e6:
        reason = f"frames are compared only up to {_MEGAPIXELS_IN_FRAMES} megapixels in all"
        return Proof(Relation.UNVERIFIED, reason, order)
    if frames > 1 and not all(
        one == other
        for one, other in zip(first.frame_digests(), second.frame_digests(), strict=False)
    ):
        return Proof(Relation.EDITED, order=order, change=Change.FRAMES)
    if not (first.is_plain or second.is_plain):
        return Proof(Relation.UNVERIFIED, "only 8-bit grey and RGB are compared in full", order)
    return Proof(
        Relation.RESAVED,
        order=order,
        equally_good=order == 0 or lineage.are_equally_good(forward, backward),
        extras=(_extras(first, second), _extras(second, first)),
    )


def _extras(file: ImageFile, other: ImageFile) -> str:
    names = metadata.missing(file.metadata, other.metadata)
    holds = {
        f"{file.frames} frames": file.frames > other.frames,
        "a format that may hold more": not file.is_plain,
        "colours for the screen": other.header.mode in ("CMYK", "LAB") and file.is_plain,
        "a colour profile": file.profile not in (None, other.profile),
        ", ".join(names[:_ITEMS_NAMED]): bool(names),
    }
    return ", ".join(words for words, applies in holds.items() if applies)


def _check_memory(first: ImageFile, second: ImageFile, turn: Image.Transpose | None) -> None:
    """Refuse too large a pair. Turning, resizing or converting a picture holds it once more."""
    held = first.area + second.area
    if held * 4 <= _MEGAPIXELS_HELD * 1e6:
        return
    changes = (
        turn is not None or first.upright != second.upright,
        turned_size(first.size, turn) != second.size,
        first.profile != second.profile,
    )
    if held * (1 + sum(changes)) > _MEGAPIXELS_HELD * 1e6:
        raise BadImageError("the two are too large to compare")
