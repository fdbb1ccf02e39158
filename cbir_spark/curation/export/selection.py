"""Choosing the images of an export, and their splits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cbir_spark.advice import option
from cbir_spark.copies import pairs
from cbir_spark.copies.groups import verdicts
from cbir_spark.copies.groups.companion_checks import samples_of
from cbir_spark.copies.pairs import ENDS
from cbir_spark.copies.workers import Workers
from cbir_spark.curation import splitting
from cbir_spark.curation.duplicate_groups import judged
from cbir_spark.curation.export.reasons import Reason
from cbir_spark.curation.finding import Finding
from cbir_spark.curation.label_checks import DOUBTFUL_FROM
from cbir_spark.curation.leaks import leak_rows
from cbir_spark.curation.leaks.split_names import rank
from cbir_spark.curation.leaks.twins import ALPHA, Twins
from cbir_spark.curation.pair_search import find_pairs
from cbir_spark.curation.samples import Belonging, belongings
from cbir_spark.engines.scan import Collection
from cbir_spark.files import listing
from cbir_spark.files.companions.naming import names_an_annotation
from cbir_spark.files.paths import names_a_file
from cbir_spark.methods.method import Method
from cbir_spark.search.index_view import IndexView
from cbir_spark.table import properties

# New splits also keep together what is almost a leak. The export's own index calibrates a little
# differently, and must find none.
_ALPHA_FOR_SPLITS = 10 * ALPHA


@dataclass(frozen=True)
class Verdict:
    """Why an image is left out. `copy_of` is the file that stands in for it, or that it leaks."""

    reason: str
    detail: str
    copy_of: str | None = None
    is_replaced: bool = False  # Whether it is left out only as long as `copy_of` is exported.


class Selection:
    """Each step leaves out more of the pictures.

    A follower is an indexed image that has no verdict of its own, and goes where its picture does.
    """

    def __init__(
        self,
        view: IndexView,
        chosen: Collection,
        files: pd.DataFrame,
        decided: pd.DataFrame,
        workers: Workers,
    ) -> None:
        """`files` are the `chosen_files`, `with_splits` and with any `label`."""
        self._view, self._workers, self.files, self._decided = view, workers, files, decided
        self._indexed = files[~files["is_alias"]]
        selected = files[files["is_chosen"]]
        hashes = sorted(selected["content_hash"].unique())
        self._pairs = find_pairs(chosen, self._indexed, hashes, workers, view.progress)
        linking = properties.linking_sources(view.snapshot.detail.properties)
        named = list(filter(names_a_file, selected["path"]))
        self.samples = samples_of(named, workers, view.progress, linking)
        self.followers = self._followers(belongings(self.samples, files))
        pictures = selected[~selected["path"].isin(self.followers)]
        self.pictures = pictures.set_index("path", drop=False).rename_axis(None)
        self.left_out: dict[str, Verdict] = {}

    def _followers(self, parts: Mapping[str, Belonging]) -> dict[str, Belonging]:
        """A named mask always follows. Another image may have a label, or be unwanted itself."""
        own = self.files[self.files["path"].isin(parts)].set_index("path")
        is_wanted = own["is_chosen"] & ~own.index.isin(self._with_keep(False))
        wanted, labelled = set(own.index[is_wanted]), set(own.index[own["label"].notna()])
        return {
            path: one
            for path, one in parts.items()
            if one.image in self.samples  # Otherwise it does not pass the filter.
            if (one.is_mask and one.is_named)
            or (path in wanted and (one.is_mask or (one.is_named and path not in labelled)))
        }

    def _with_keep(self, keep: bool) -> pd.Index:
        return self._decided.index[self._decided["keep"].eq(keep)]

    def _with_followers(self, pictures: pd.DataFrame) -> pd.DataFrame:
        """Add the followers that can leak, as masks cannot. Each row has its `image`."""
        images = {path: one.image for path, one in self.followers.items() if not one.is_mask}
        others = self.files.assign(image=self.files["path"].map(images)).dropna(subset="image")
        others = others[others["image"].isin(pictures.index)]
        others = others.assign(split=others["image"].map(pictures["split"]))
        return pd.concat([pictures.assign(image=pictures["path"]), others], ignore_index=True)

    @property
    def remaining(self) -> pd.DataFrame:
        return self.pictures[~self.pictures.index.isin(self.left_out)]

    def leave_out(self, found: Iterable[tuple[str, Verdict]]) -> None:
        """Record the first verdict on each picture."""
        for path, verdict in found:
            if path in self.pictures.index:
                self.left_out.setdefault(path, verdict)

    def leave_out_masks_of(self, unreadable: Iterable[str]) -> None:
        """Leave out what annotates a file that could not be indexed."""
        failed = set(unreadable)
        self.leave_out(
            (one.path, Verdict(Reason.UNREADABLE, f"it goes with {sample.image}"))
            for sample in set(self.samples.values())
            if sample.image in failed
            for one in sample.companions
            if names_an_annotation(one.role) and not one.is_doubtful
        )

    def follow_review(self) -> None:
        """Leave out what a person has. A proof is made again, so it is no decision.

        A proved copy goes with a keeper that the person left out, or for one in another index.
        """
        keepers = self._decided["copy_of"][unwanted := self._with_keep(False)]
        own = set(unwanted[keepers.isna()])
        others = set(keepers.dropna()).difference(self.files["path"])
        elsewhere = {one for one in others if listing.describe(one, self._view.storage)}
        own |= set(unwanted[keepers.isin(own | elsewhere)])
        self.leave_out((path, Verdict(Reason.REVIEW, "left out in the review")) for path in own)
        if stay := sorted(
            one for one in own & self.followers.keys() if self._image(one) not in own
        ):
            self._view.progress(
                f"{len(stay):,} masks that the review left out go with their images, such as "
                f"{stay[0]}"
            )

    def _image(self, path: str) -> str:
        return self.followers[path].image if path in self.followers else path

    def leave_out_findings(self, findings: pd.DataFrame, kinds: Sequence[str]) -> None:
        """Of copies whose labels conflict the majority stay, or in a tie one beside the doubted."""
        is_doubt = findings["finding"] == Finding.LABEL_DOUBTFUL
        is_slight = is_doubt & (findings["score"] < DOUBTFUL_FROM)  # Only a person can settle it.
        doubted, findings = findings["path"][is_doubt & ~is_slight], findings[~is_slight]
        is_outvoted = (findings["score"] > 0.5) & ~findings["copy_of"].isin(doubted)
        found = findings[(findings["finding"] != Finding.LABEL_CONFLICT) | is_outvoted]
        found = found[found["finding"].isin(kinds) & ~found["path"].isin(self._with_keep(True))]
        rows = found[["path", "finding", "detail"]].to_numpy()
        self.leave_out((path, Verdict(kind, detail)) for path, kind, detail in rows)

    def leave_out_leaks(self) -> None:
        """Leave out the side of each leak that lies in the earlier split."""
        files = self._with_followers(self.remaining).dropna(subset="split")
        order = leak_rows.in_order(self.pictures["split"])
        rows = leak_rows.rows_of(self._twins(files), order, ALPHA)
        self.leave_out(
            (
                self._image(other),
                Verdict(Reason.LEAK, f"also in {split} ({evidence}), as {path}", path),
            )
            for path, split, other, _, evidence, _ in rows.to_numpy()
        )

    def leave_out_duplicates(self, prefer: Sequence[str], best_only: bool, voting: Method) -> None:
        """Leave out copies of the pictures that remain, so that none goes for one that has gone."""
        files, remaining, wanted = self._indexed, self.remaining, self._with_keep(True)
        images = files["path"].map(self._image) if self.followers else files["path"]
        takes_part = images.isin(remaining.index) & files["is_chosen"]
        preference = verdicts.preference(files, prefer, self._view.progress)
        by_review = images.isin(self._with_keep(False)).astype(int) - images.isin(wanted)
        files = files.assign(
            **dict.fromkeys(("is_chosen", "wanted", "counterpart"), takes_part),
            preference=preference + (preference.max(initial=0) + 1) * by_review,
        )
        labels = files.set_index("path")["label"].dropna() if files["label"].notna().any() else None
        rows = judged(self._view, None, files, self._pairs.copies, labels, voting, self._workers)
        best = rows["group"].map(rows[rows["best"]].set_index("group")["path"])
        has_its_label = rows["label"].fillna("") == best.map(remaining["label"]).fillna("")
        is_lesser = rows["keep"] & ~rows["best"] & rows["kept_for"].isna() & has_its_label
        is_spare = ~rows["keep"] & ~rows["path"].isin(wanted)
        rows = rows.assign(keeper=rows["copy_of"].where(~rows["keep"], best))
        rows = rows[((is_lesser & best_only) | is_spare) & rows["keeper"].isin(remaining.index)]
        reasons = {False: Reason.DUPLICATE, True: Reason.COPY}
        facts = rows[["path", "keep", "copy_of", "differences", "keeper"]].to_numpy()
        self.leave_out(
            (path, Verdict(reasons[keep], f"a copy of {copy_of}: {words}", keeper, True))
            for path, keep, copy_of, words, keeper in facts
        )

    def warn_of_smaller_tests(self) -> None:
        """Say if a split that scores are compared on has lost images to an earlier one."""
        splits, replaced = self.pictures["split"].dropna(), self._replaced()
        own, theirs = (splits.reindex(list(some)) for some in (replaced, replaced.values()))
        pairs = zip(own.index, own, theirs, strict=True)
        known = (pair for pair in pairs if pd.notna(pair[1]) and pd.notna(pair[2]))
        if lost := sorted(path for path, one, other in known if rank(one) > rank(other)):
            self._view.progress(
                f"{len(lost):,} images are left out for their copies in an earlier split, such as "
                f"{lost[0]}: {option('without_leaks', True)} would leave out those copies instead"
            )

    def split_anew(self, shares: splitting.Shares) -> None:
        """Give a split to each picture, also to those that may yet stand in for a lost one."""
        pictures, files = self.pictures, self._with_followers(self.pictures)
        hashes = dict(zip(files["path"], files["content_hash"], strict=True))
        twins = self._twins(files).anywhere(_ALPHA_FOR_SPLITS)[ENDS].to_numpy().tolist()
        together = [
            (hashes[path], hashes[one.path])
            for path, sample in self.samples.items()
            for one in sample.companions
            if path in hashes and one.path in hashes
        ]
        lowest = pairs.components(pairs.in_order([*twins, *together]))
        sets = pictures["content_hash"].map(lowest).fillna(pictures["content_hash"])
        images = pictures[["label"]].assign(set=sets, count=~pictures.index.isin(self.left_out))
        images["split"] = self.pictures["split"] = sets.map(splitting.assign(images, shares))
        if uneven := splitting.why_uneven(images[images["count"]], shares):
            self._view.progress(uneven)

    def _replaced(self) -> dict[str, str | None]:
        return {path: why.copy_of for path, why in self.left_out.items() if why.is_replaced}

    def stand_ins(self, lost: Mapping[str, Verdict]) -> list[str]:
        """Take back the pictures that were left out for one of the `lost`, and return them."""
        replaced = self._replaced()

        def keeper(path: str | None) -> str | None:
            return keeper(replaced[path]) if path in replaced else path

        back = [path for path in replaced if keeper(path) in lost]
        for path in back:
            del self.left_out[path]
        self.left_out |= lost
        return back

    def _twins(self, files: pd.DataFrame) -> Twins:
        view = self._view
        return Twins(
            self._pairs, files, self._indexed, [view.collection], self._workers, view.progress
        )
