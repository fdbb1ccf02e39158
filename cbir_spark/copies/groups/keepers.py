"""Which of two pictures is the better one, and whether it can replace the other."""

from cbir_spark.copies.copy_match import CopyMatch
from cbir_spark.copies.groups.component import Component
from cbir_spark.copies.proof.relation import Relation

_LIKE_AREA = 0.03  # Two crops that differ by less of the picture show as much as each other.


def is_better(component: Component, first: str, second: str) -> bool:
    """Say whether the first picture is better, by the first thing that tells the two apart."""
    compared = component.compare(first, second)
    if compared is None:
        return False
    ours, theirs = prior_rank(component, first), prior_rank(component, second)
    if ours[:2] != theirs[:2]:
        return ours < theirs
    if compared.proof.equally_good and compared.proof.order == 0:
        return _precedence(component, first) < _precedence(component, second)
    match, back = compared.match, compared.match.reversed()
    # Files that agree frame to frame show the same area, however a tiny one's thumbnail aligns.
    has_one_frame = compared.proof.order and compared.proof.relation != Relation.EDITED
    lead = (
        (0 if has_one_frame else _by_framing(match, back))
        # A mark that the files show outranks the rest, since a red stamp colours a grey page.
        or (match.marked - back.marked if match.marks else 0)
        or match.greyed - back.greyed
        or component.likely_order(first, second)
        or match.marked - back.marked
    )
    return lead > 0 if lead else ours < theirs


def prior_rank(component: Component, digest: str) -> tuple[bool, int, int, int, int, str]:
    """Rank a picture without comparing it. Lower wins, and the first two outrank a comparison."""
    record = component.records[digest]
    outranking = bool(record["is_lost"]), -record["frames"]
    area, size = component.area(digest), record["size"]
    return *outranking, -area, record["preference"], -size, record["path"]


def _by_framing(match: CopyMatch, back: CopyMatch) -> int:
    """Return 1 if the first shows more of the picture or has less around it, -1 for the second."""
    by_surround = (match.bordered or match.framed[1]) - (back.bordered or back.framed[1])
    return _sign(_lost(match) - _lost(back), _LIKE_AREA) or by_surround


def _lost(match: CopyMatch) -> float:
    return 1 - match.shown if match.cropped else 0


def _sign(value: float, tolerance: float) -> int:
    return (value > tolerance) - (value < -tolerance)


def replaces(component: Component, keeper: str, spare: str) -> bool:
    """Say whether the proof lets `spare` go, and if it would let either go, break the tie."""
    compared = component.proved(keeper, spare)
    if compared is None or not compared.proof.first_replaces_second:
        return False
    ours, theirs = (_precedence(component, digest) for digest in (keeper, spare))
    if compared.proof.reversed().first_replaces_second:
        return ours < theirs
    if compared.proof.order == 0:
        return ours[:2] <= theirs[:2]
    return not compared.proof.equally_good or ours[0] <= theirs[0]


def _precedence(component: Component, digest: str) -> tuple[int, bool, int, str]:
    """Rank files that have the very same pixels, which were decoded from any JPEG among them."""
    record = component.records[digest]
    return record["preference"], record["format"] != "JPEG", record["size"], record["path"]
