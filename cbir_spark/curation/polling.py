"""Put labels to the vote of their images' neighbours.

`images` has label, content_hash and copy_set, by path and in that order.
"""

import pandas as pd

from cbir_spark.curation import label_checks
from cbir_spark.curation.label_checks import VoteResult
from cbir_spark.curation.label_probe import MOST_LABELS, Probe
from cbir_spark.curation.label_vote import FITTED_ON
from cbir_spark.curation.voters import NeighbourScan, choose_voters
from cbir_spark.methods.method import Method
from cbir_spark.progress import metered
from cbir_spark.search.index_view import IndexView


def vote(view: IndexView, judged: pd.DataFrame, voters: pd.DataFrame, method: Method) -> VoteResult:
    """Find the voters nearest to each judged image, and count their labels."""
    scorer, collection = view.scorer(method), view.collection
    prepared, probe = scorer.prepare(collection.in_order(voters.index, scorer.columns)), None
    if (vectors := scorer.vectors(prepared)) is not None and voters[
        "label"
    ].nunique() <= MOST_LABELS:
        probe = Probe.of(vectors, voters, judged)
    scan = NeighbourScan(scorer, prepared, probe)
    with metered(view.progress, "Found the neighbours of", len(judged), "images") as meter:
        nearest = collection.only("path", judged.index).sweep(scan, meter)
    return VoteResult.of(judged, voters, nearest)


def supported_labels(view: IndexView, images: pd.DataFrame, method: Method) -> pd.Series:
    """Return, by path, the label that the neighbours leave no doubt of where copies disagree."""
    voters = choose_voters(images)
    judged = label_checks.can_be_judged(images, voters)
    is_disputed = label_checks.is_disputed(images)[judged.index]
    if not is_disputed.any():
        return pd.Series(dtype=object)
    # The other images serve only to fit the vote.
    is_sampled = judged["content_hash"].rank(method="first") <= FITTED_ON
    return vote(view, judged[is_disputed | is_sampled], voters, method).beyond_doubt()
