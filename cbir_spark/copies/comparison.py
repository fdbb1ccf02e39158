"""A confirmed pair, with all that its thumbnails and its files show."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from PIL import Image

from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.proof import relation
from cbir_spark.copies.proof.relation import Proof, Relation
from cbir_spark.copies.proof.sameness import Change
from cbir_spark.copies.verification import insets, overlays
from cbir_spark.errors import UnreadableError
from cbir_spark.imaging.image_file import ImageFile

Opener = Callable[[], ImageFile]  # Raises UnreadableError.

_T = Image.Transpose
# By whether the second is mirrored, and then by its turn clockwise.
_TURNS: dict[bool, dict[int, Image.Transpose | None]] = {
    False: {0: None, 90: _T.ROTATE_270, 180: _T.ROTATE_180, 270: _T.ROTATE_90},
    True: {0: _T.FLIP_LEFT_RIGHT, 90: _T.TRANSVERSE, 180: _T.FLIP_TOP_BOTTOM, 270: _T.TRANSPOSE},
}


@dataclass(frozen=True)
class Comparison:
    match: CopyMatch
    proof: Proof

    def reversed(self) -> "Comparison":
        return Comparison(self.match.reversed(), self.proof.reversed())

    def differences(self, first_name: str) -> str:
        """Say in a few words how the second file differs from the first."""
        match, proof = self.match, self.proof
        if proof.relation == Relation.IDENTICAL:
            return "identical file"
        words = match.resizing()
        if proof.relation == Relation.RESAVED:
            if proof.order < 0:
                words.append(f"{first_name} is saved again from it")
            words = words or ["saved again"]
            return ", ".join(words + [f"has {extras}" for extras in proof.extras[1:] if extras])
        if proof.relation == Relation.UNVERIFIED:
            return ", ".join([*words, f"looks the same, but {proof.reason}"])
        edits = match.edits(first_name)
        # A change of tone alone does not account for other colours.
        shown = replace(match, contrast=1) if proof.change == Change.COLOUR else match
        if proof.change and not shown.is_edited:
            edits.append(proof.change.value)
        return ", ".join(edits + words)


def proved(match: CopyMatch, first: Opener, second: Opener) -> Comparison:
    """Run the proof on a match. Identical files are not opened."""
    if match.same_bytes:
        return Comparison(match, Proof(Relation.IDENTICAL, equally_good=True))
    if insets.may_be_inset(match):
        with suppress(UnreadableError):
            match = insets.settle(match, first(), second())
    proof = _proof(match, first, second)
    return Comparison(replace(match, is_rough=False) if proof.is_same_picture else match, proof)


def with_overlays(compared: Comparison, first: Opener, second: Opener) -> Comparison:
    """Add an edit's marks and surround. That takes longer than the proof, and few pairs need it."""
    match, proof = compared.match, compared.proof

    def order(firm: bool) -> int:
        return likely_order(Comparison(match, proof), first, second, firm=firm)

    if proof.relation == Relation.EDITED and not match.is_proofread:  # Reading finds the marks.
        with suppress(UnreadableError):
            match = overlays.settle(match, first(), second(), order)
    return Comparison(match, proof)


def _proof(match: CopyMatch, first: Opener, second: Opener) -> Proof:
    edited = Proof(Relation.EDITED, change=Change.PROPORTIONS)
    if not relation.have_one_shape(*((shape.width, shape.height) for shape in match.shapes)):
        return edited
    try:
        return relation.prove(first(), second())
    except UnreadableError as error:
        return edited if match.is_edited else Proof(Relation.UNVERIFIED, str(error))


def likely_order(
    comparison: Comparison, first: Opener, second: Opener, *, firm: bool = False
) -> int:
    """Return 1 if the files show that the first came first, -1 if the second, and else 0."""
    match, proof = comparison.match, comparison.proof
    if proof.is_same_picture or not match.is_whole:
        return proof.order
    # A proof that failed took the pair for a plain save, so its order is only the last resort.
    with suppress(UnreadableError):
        turn = _TURNS[match.mirrored][match.turn]
        return relation.likely_order(first(), second(), turn, firm) or proof.order
    return proof.order
