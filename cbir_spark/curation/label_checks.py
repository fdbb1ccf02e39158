"""Find the labels that an image's copies contradict, or that its neighbours put in doubt.

`images` has label, content_hash and copy_set, by path and in that order.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbir_spark.copies.pairs import ENDS, components
from cbir_spark.curation.finding import LABEL_COLUMNS, Finding, describe_conflict, describe_doubt
from cbir_spark.curation.label_probe import probed
from cbir_spark.curation.label_vote import Verdicts, Votes
from cbir_spark.progress import Progress

DOUBTFUL_FROM = 1 / 3  # A review costs less than a wrong label does.
# People err where labels are hard to tell apart, which the chance of a random error understates.
# Only a probe is exact enough to list those.
_DOUBTFUL_IF_PROBED = 1 / 100
_MAJORITY, _BEYOND_DOUBT = 0.5, 0.9
_NEIGHBOURS_NAMED = 10


def copy_sets(images: pd.DataFrame, pairs: pd.DataFrame) -> pd.Series:
    """Return a number for each image, which it shares with its copies and with theirs."""
    digests = images["content_hash"]
    joined = digests.map(components(pairs))
    return pd.Series(pd.factorize(digests.where(joined.isna(), joined))[0], images.index)


def is_disputed(images: pd.DataFrame) -> pd.Series:
    """Tell which images belong to a set of copies that has more than one label."""
    return images.groupby("copy_set")["label"].transform("nunique") > 1


def conflicts(images: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return rows of path, finding, score, detail, the LABEL_COLUMNS and copy_set.

    The score is the share of an image's copies that have another label.
    """
    mixed = images[is_disputed(images)].reset_index()
    # Files that agree in both are taken together, so a large cluster of them makes no more pairs.
    kinds = mixed.groupby(["content_hash", "label"], as_index=False).agg(
        copy_of=("path", "first"), files=("path", "size")
    )
    digests = kinds["content_hash"].unique()
    ends = pairs[ENDS].to_numpy()
    links = pd.DataFrame(
        np.concatenate([np.transpose([digests, digests]), ends, ends[:, ::-1]]),
        columns=["content_hash", "content_hash_copy"],
        dtype=object,
    )
    met = (
        kinds[["content_hash", "label"]]
        .merge(links)
        .merge(kinds.rename(columns={"content_hash": "content_hash_copy", "label": "other_label"}))
    )
    keys = ["content_hash", "label"]
    met["copies"] = met.groupby(keys)["files"].transform("sum") - 1
    met = met[met["label"] != met["other_label"]]
    met = met.assign(score=met.groupby(keys)["files"].transform("sum") / met["copies"])
    named = met.sort_values(["files", "copy_of"], ascending=[False, True]).drop_duplicates(keys)
    rows = mixed.merge(named, on=keys)
    details = list(map(describe_conflict, rows["label"], rows["other_label"], rows["copy_of"]))
    rows = rows.assign(finding=Finding.LABEL_CONFLICT, detail=details)
    return rows[["path", "finding", "score", "detail", *LABEL_COLUMNS, "copy_set"]]


def can_be_judged(images: pd.DataFrame, voters: pd.DataFrame) -> pd.DataFrame:
    """Return the images whose label has a voter for it, besides themselves, and one against."""
    support = images["label"].map(voters["label"].value_counts()).fillna(0)
    is_voter = images["copy_set"].isin(voters["copy_set"])
    return images[(support > is_voter) & (support < len(voters))]


@dataclass(frozen=True)
class VoteResult:
    """This holds what the neighbours say of each image's label. Labels are positions in `names`."""

    images: pd.DataFrame
    names: pd.Index
    votes: Votes
    verdicts: Verdicts
    nearest: np.ndarray  # (image, neighbour): the paths of the first voters.
    is_probed: bool = False  # Whether a probe gave the verdicts, having predicted more labels.

    @classmethod
    def of(
        cls, images: pd.DataFrame, voters: pd.DataFrame, neighbours: pd.DataFrame
    ) -> "VoteResult":
        """Count the votes of the `neighbours`, which are the rows of a NeighbourScan."""
        codes, names = pd.factorize(pd.concat([images["label"], voters["label"]]), sort=True)
        own, of_voters = np.split(codes, [len(images)])
        found = neighbours.set_index("path").loc[images.index]
        nearest, distances = (np.stack(found[name].tolist()) for name in ("nearest", "distances"))
        is_own = voters["copy_set"].to_numpy()[nearest] == images["copy_set"].to_numpy()[:, None]
        order = np.lexsort((nearest, distances, is_own))[:, :-1]
        nearest = np.take_along_axis(nearest, order, 1)
        labels, paths = of_voters[nearest], voters.index.to_numpy()[nearest[:, :_NEIGHBOURS_NAMED]]

        def frequency(some: np.ndarray) -> np.ndarray:
            return np.bincount(some, minlength=len(names)) / len(some)

        distances = np.take_along_axis(distances, order, 1)
        votes = Votes(own, labels, distances, frequency(codes), frequency(of_voters))
        verdicts, scores = votes.verdicts(), np.stack(found["scores"].tolist())
        if scores.size and (scores.argmax(axis=1) == own).sum() >= (verdicts.winner == own).sum():
            return cls(images, names, votes, probed(scores.astype(float), own), paths, True)
        return cls(images, names, votes, verdicts, paths)

    @property
    def accuracy(self) -> float:
        """Return the share of the labels that the vote expects to predict: its mean confidence."""
        return float(self.verdicts.winner_probability.mean())

    def beyond_doubt(self) -> pd.Series:
        """Return the winning label, by path, where it is sure enough for a copy to be deleted."""
        _, winner, probability = self.verdicts
        winners = pd.Series(self.names[winner], self.images.index, object)
        return winners[(probability >= _BEYOND_DOUBT) & (self.accuracy >= _MAJORITY)]


def doubts(result: VoteResult, progress: Progress) -> pd.DataFrame:
    """Return rows of path, finding, score, detail, label, other_label and voters."""
    images, names, own = result.images, result.names, result.votes.own
    wrong, winner, probability = result.verdicts
    # A grey or framed copy has odd neighbours. One copy that wins its vote clears the others.
    copies = [images["copy_set"].to_numpy(), own]
    cleared = pd.Series(winner == own).groupby(copies).transform("any").to_numpy(bool)
    is_outvoted = (wrong >= DOUBTFUL_FROM) & (probability >= _MAJORITY)
    doubtful = ~cleared & (wrong >= _DOUBTFUL_IF_PROBED if result.is_probed else is_outvoted)
    if result.accuracy < _MAJORITY:
        progress(
            f"Neighbours by this method predict only {result.accuracy:.0%} of the labels, so none "
            "is called doubtful. Labels of what a picture shows need the method embedding."
        )
        doubtful[:] = False

    facts = {"score": wrong, "label": names[own], "other_label": names[winner]}
    rows: pd.DataFrame = pd.DataFrame({"path": images.index, **facts}).loc[doubtful]
    nearest = names.to_numpy()[result.votes.labels[doubtful, :_NEIGHBOURS_NAMED]].tolist()
    details = list(map(describe_doubt, rows["label"], rows["other_label"], nearest))
    named = zip(result.nearest[doubtful], nearest, strict=True)
    voters = pd.Series([tuple(zip(*one, strict=True)) for one in named], rows.index, object)
    return rows.assign(finding=Finding.LABEL_DOUBTFUL, detail=details, voters=voters)
