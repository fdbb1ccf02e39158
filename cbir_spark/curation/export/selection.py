"""Choosing the images of an export, and their splits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cbir_spark.copies import pairs
from cbir_spark.copies.groups import verdicts
from cbir_spark.copies.groups.companion_checks import samples_of
from cbir_spark.copies.pairs import ENDS
from cbir_spark.copies.workers import Workers
from cbir_spark.curation import splitting
from cbir_spark.curation.duplicate_groups import judged
from cbir_spark.curation.export.reasons import Reason
from cbir_spark.curation.finding import Finding
from cbir_spark.curation.leaks import leak_rows
from cbir_spark.curation.leaks.twins import ALPHA, Twins
from cbir_spark.curation.pair_search import find_pairs
from cbir_spark.curation.samples import masks_among
from cbir_spark.engines.scan import Collection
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
    """Each step leaves out more of the pictures. A mask is no picture: it goes with its image."""

    def __init__(
        self, view: IndexView, chosen: Collection, files: pd.DataFrame, workers: Workers
    ) -> None:
        """`files` are the `chosen_files`, with any `label` and `split`."""
        self._view, self._workers, self.files = view, workers, files
        selected = files[files["is_chosen"]]
        hashes = sorted(selected["content_hash"].unique())
        self._pairs = find_pairs(chosen, files, hashes, workers, view.progress)
        linking = properties.linking_sources(view.snapshot.detail.properties)
        named = list(filter(names_a_file, selected["path"]))
        self.samples = samples_of(named, workers, view.progress, linking)
        self.masks = masks_among(self.samples, files)
        # A mask whose image does not pass the filter is exported by itself, if it passes.
        self.masks = {mask: image for mask, image in self.masks.items() if image in self.samples}
        pictures = selected[~selected["path"].isin(self.masks)]
        self.pictures = pictures.set_axis(
            pd.Index(pictures["path"].to_numpy(), dtype=object)
        ).copy()
        self.left_out: dict[str, Verdict] = {}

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
            if not (one.is_doubtful or one.may_be_a_copy)
        )

    def follow_review(self, decided: pd.DataFrame) -> None:
        """Leave out what a person has. What was left out by a proof follows in its turn."""
        own = decided.index[decided["keep"].eq(False) & decided["copy_of"].isna()]
        self.leave_out((path, Verdict(Reason.REVIEW, "left out in the review")) for path in own)
        unwanted = set(decided.index[decided["keep"].eq(False)])
        if stay := sum(self.masks.get(path, path) not in unwanted for path in unwanted):
            self._view.progress(f"{stay:,} masks that the review left out go with their images")

    def leave_out_findings(
        self, findings: pd.DataFrame, kinds: Sequence[str], wanted: pd.Index
    ) -> None:
        """Of copies whose labels conflict the majority stay, or in a tie one beside the doubted."""
        doubted = findings["path"][findings["finding"] == Finding.LABEL_DOUBTFUL]
        is_outvoted = (findings["score"] > 0.5) & ~findings["copy_of"].isin(doubted)
        found = findings[(findings["finding"] != Finding.LABEL_CONFLICT) | is_outvoted]
        found = found[found["finding"].isin(kinds) & ~found["path"].isin(wanted)]
        rows = found[["path", "finding", "detail"]].to_numpy()
        self.leave_out((path, Verdict(kind, detail)) for path, kind, detail in rows)

    def leave_out_leaks(self) -> None:
        """Leave out the side of each leak that lies in the earlier split."""
        files = self.remaining.dropna(subset="split")
        order = leak_rows.in_order(self.pictures["split"])
        rows = leak_rows.rows_of(self._twins(files), order, ALPHA)
        self.leave_out(
            (other, Verdict(Reason.LEAK, f"also in {split} ({evidence}), as {path}", path))
            for path, split, other, _, evidence, _ in rows.to_numpy()
        )

    def leave_out_duplicates(
        self, decided: pd.DataFrame, prefer: Sequence[str], best_only: bool, voting: Method
    ) -> None:
        """Leave out copies of the pictures that remain, so that none goes for one that has gone."""
        reviewed = {path for path, why in self.left_out.items() if why.reason == Reason.REVIEW}
        spares = decided["copy_of"][decided["keep"].eq(False)].dropna()
        keepers = self.remaining.index.difference(spares.index).union(pd.Index(sorted(reviewed)))
        self.leave_out(
            (str(path), Verdict(Reason.DUPLICATE, f"a copy of {keeper}", keeper, True))
            for path, keeper in spares[spares.isin(keepers)].items()
        )

        images = self.files["path"].map(self.masks).fillna(self.files["path"])
        takes_part = images.isin(remaining := self.remaining.index) & self.files["is_chosen"]
        files = self.files.assign(is_chosen=takes_part, wanted=takes_part, counterpart=takes_part)
        wanted = set(decided.index[decided["keep"].eq(True)])
        preference = verdicts.preference(files, prefer, self._view.progress)
        files["preference"] = preference - (preference.max(initial=0) + 1) * images.isin(wanted)
        labels = files.set_index("path")["label"].dropna() if files["label"].notna().any() else None
        rows = judged(self._view, None, files, self._pairs.copies, labels, voting, self._workers)
        best = rows["group"].map(rows[rows["best"]].set_index("group")["path"])
        is_lesser = rows["keep"] & ~rows["best"] & rows["kept_for"].isna() & best_only
        rows = rows.assign(keeper=rows["copy_of"].where(~rows["keep"], best))
        is_spare = ~rows["keep"] & ~rows["path"].isin(wanted)
        rows = rows[(is_lesser | is_spare) & rows["keeper"].isin(remaining)]
        facts = rows[["path", "copy_of", "differences", "keeper"]].to_numpy()
        self.leave_out(
            (path, Verdict(Reason.DUPLICATE, f"a copy of {copy_of}: {words}", keeper, True))
            for path, copy_of, words, keeper in facts
        )

    def split_anew(self, shares: splitting.Shares) -> None:
        """Give a split to each picture, also to those that may yet stand in for a lost one."""
        pictures, hashes = self.pictures, self.pictures["content_hash"].to_dict()
        twins = self._twins(pictures).anywhere(_ALPHA_FOR_SPLITS)[ENDS].to_numpy().tolist()
        together = [
            (hashes[path], hashes[one.path])
            for path, sample in self.samples.items()
            for one in sample.companions
            if path in hashes and one.path in hashes
        ]
        component = pairs.components(pairs.in_order([*twins, *together])).sort_index()
        lowest = component.index.to_series().groupby(component).transform("first")
        sets = pictures["content_hash"].map(lowest).fillna(pictures["content_hash"])
        images = pictures[["label"]].assign(set=sets, count=~pictures.index.isin(self.left_out))
        images["split"] = self.pictures["split"] = sets.map(splitting.assign(images, shares))
        if uneven := splitting.why_uneven(images[images["count"]], shares):
            self._view.progress(uneven)

    def stand_ins(self, lost: Mapping[str, Verdict]) -> list[str]:
        """Take back the pictures that were left out for one of the `lost`, and return them."""
        replaced = {path: why.copy_of for path, why in self.left_out.items() if why.is_replaced}

        def keeper(path: str | None) -> str | None:
            return keeper(replaced[path]) if path in replaced else path

        back = [path for path in replaced if keeper(path) in lost]
        for path in back:
            del self.left_out[path]
        self.left_out |= lost
        return back

    def _twins(self, files: pd.DataFrame) -> Twins:
        view = self._view
        return Twins(self._pairs, files, [view.collection], self._workers, view.progress)
