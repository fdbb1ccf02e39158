"""An export from start to end, and its row for every image."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import pandas as pd

from cbir_spark.advice import command, option
from cbir_spark.copies.workers import working_on
from cbir_spark.curation import audit, decisions, splitting
from cbir_spark.curation.duplicate_groups import chosen_files
from cbir_spark.curation.export import forms, manifest
from cbir_spark.curation.export.delivery import Delivery
from cbir_spark.curation.export.layout import NO_LABEL, NO_SPLIT, Layout
from cbir_spark.curation.export.packing import Packer
from cbir_spark.curation.export.parcels import Parcel
from cbir_spark.curation.export.reasons import Reason
from cbir_spark.curation.export.selection import Selection, Verdict
from cbir_spark.curation.export.sources import Sources
from cbir_spark.curation.export.target import Target
from cbir_spark.curation.finding import Finding
from cbir_spark.curation.leaks import leak_rows, split_names
from cbir_spark.curation.leaks.split_names import SplitFolders
from cbir_spark.engines.scan import Collection
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.methods.method import Method
from cbir_spark.options import Place
from cbir_spark.search.index_view import IndexView
from cbir_spark.table.location import Location

COLUMNS = ["path", "exported", "split", "label", "reason", "detail", "copy_of"]


class As(StrEnum):
    FILES = "files"
    LINKS = "links"
    TAR = "tar"
    MANIFEST = "manifest"


@dataclass(frozen=True, kw_only=True)
class Export:
    """The options of `export`, with the labels and the given splits read."""

    to: Place
    form: As
    labels: pd.Series | None
    splits: pd.Series | None  # None stands for those of the folders.
    shares: splitting.Shares | None
    decisions: Place | None
    leave_out: Sequence[str]
    prefer: Sequence[str]
    voting: Method
    without_leaks: bool
    best_only: bool
    overwrite: bool
    dry_run: bool

    def carry_out(self, view: IndexView, chosen: Collection, failed: pd.DataFrame) -> pd.DataFrame:
        """Return the COLUMNS for every indexed image, and for the `failed` files."""
        files, engine = chosen_files(view, chosen), view.engine
        location = Location.parse(self.to) if self.form == As.MANIFEST else None
        place = location.text if location else paths.canonical(self.to)
        sources = Sources(view, files["path"])
        sources.check_outside(place)
        if location:
            manifest.check_vacant(location, engine, self.overwrite)
        elif self.form == As.LINKS and paths.is_uri(place):
            raise CbirError(f"A store has no links: use {option('as_', 'files')}.")
        target = None if location else Target(place, view.storage, self.overwrite)
        decided = self._decided(view, files, failed)
        files = self._with_labels_and_splits(view, files, decided)

        with working_on(view) as workers:
            selection = Selection(view, chosen, files, decided, workers)
            workers.memo.save()  # An audit of the labels reads these pairs.
            self._select(selection, view, chosen, failed)
            exclusions = Exclusions.stored(view.snapshot.detail.properties)
            packer = Packer(selection, failed["path"], sources, exclusions)
            packer.warn(view.progress)
            delivery = Delivery(selection, packer, workers, view.progress)
            if target:
                form = self._form(selection, packer, sources, view)
                sent = delivery.write(form, target, self.dry_run)
            else:
                sent = delivery.check()
        if location and not self.dry_run:
            manifest.write(location, sent, engine, self.overwrite)
        rows = _rows(selection, sent, failed, None if location else place)
        if len(behind := rows["path"][rows["reason"].isin([Reason.CHANGED, Reason.GONE])]):
            view.progress(
                f"The index is behind: {len(behind):,} images, such as {behind.iloc[0]}, changed "
                f"or went after they were indexed, and are left out. Run {command('update')}, and "
                f"then this again with {option('overwrite', True)}."
            )
        return rows

    def _decided(self, view: IndexView, files: pd.DataFrame, failed: pd.DataFrame) -> pd.DataFrame:
        if self.decisions is None:
            return pd.DataFrame(columns=["keep", "label", "copy_of"], dtype=object)
        known = pd.concat([files, failed[["path", "content_hash"]]]).set_index("path")
        return decisions.applied(self.decisions, known["content_hash"], view.progress)

    def _with_labels_and_splits(
        self, view: IndexView, files: pd.DataFrame, decided: pd.DataFrame
    ) -> pd.DataFrame:
        relabelled = decided["label"].dropna()
        if self.labels is None and len(relabelled):
            raise CbirError(f"The decisions change labels: give the others by {option('labels')}.")
        files = files.assign(label=files["path"].map(self._labels(files["path"], relabelled)))
        given = pd.Series(dtype=object) if self.shares else self.splits
        files = split_names.with_splits(view, files, given)
        if self.without_leaks:
            leak_rows.in_order(files["split"][files["is_chosen"]])  # Before the long work.
        return files.astype({"label": object, "split": object})

    def _labels(self, indexed: pd.Series, relabelled: pd.Series) -> pd.Series:
        """A split's own folder is no class, and a review's label takes the case of the others."""
        if self.labels is None:
            return relabelled
        is_split = cache(SplitFolders(indexed).is_split)
        folders = (path.rpartition("/")[0] for path in self.labels.index)
        pairs = zip(folders, self.labels, strict=True)
        labels = self.labels[[not (is_split(at) and at.endswith(f"/{one}")) for at, one in pairs]]
        known = {label.casefold(): label for label in sorted(labels.unique())}
        spelt = relabelled.where(relabelled.isin(labels), relabelled.str.casefold().map(known))
        return spelt.fillna(relabelled).combine_first(labels) if len(relabelled) else labels

    def _select(
        self, selection: Selection, view: IndexView, chosen: Collection, failed: pd.DataFrame
    ) -> None:
        selection.leave_out_masks_of(failed["path"])
        selection.follow_review()
        if kinds := [kind for kind in self.leave_out if kind != Finding.UNREADABLE]:
            by_label = not {Finding.LABEL_CONFLICT, Finding.LABEL_DOUBTFUL}.isdisjoint(kinds)
            labels = selection.pictures["label"].dropna() if by_label else None
            found, _ = audit.findings(view, chosen, failed, labels, self.voting)
            selection.leave_out_findings(found, kinds)
        if self.without_leaks:
            selection.leave_out_leaks()
        selection.leave_out_duplicates(self.prefer, self.best_only, self.voting)
        if self.shares:
            selection.split_anew(self.shares)
        else:
            selection.warn_of_smaller_tests()

    def _form(
        self, selection: Selection, packer: Packer, sources: Sources, view: IndexView
    ) -> forms.Form:
        remaining, by_label = selection.remaining, self.labels is not None
        by_split = bool(remaining["split"].notna().any())
        if self.form == As.TAR:
            return forms.Shards(sorted(selection.pictures["label"].dropna().unique()), by_split)
        # Without labels, the sources' own folders already say which split a file is in.
        by_split &= by_label or self.shares is not None or self.splits is not None
        for is_used, column, folder in (
            (by_label, "label", NO_LABEL),
            (by_split, "split", NO_SPLIT),
        ):
            if is_used and (size := remaining[column].isna().sum()):
                view.progress(f"{size:,} images have no {column}, and go to {folder}")
        files, pictures = [*selection.files["path"], *packer.companions], selection.pictures.index
        kind = forms.Links if self.form == As.LINKS else forms.Files
        return kind(Layout(files, pictures, sources.as_typed, by_label, by_split))


def _rows(
    selection: Selection, sent: list[Parcel], failed: pd.DataFrame, place: str | None
) -> pd.DataFrame:
    """Return the rows. With no `place`, the files stay where they are."""
    found: dict[str, tuple[object, ...]] = {}
    unreadable = dict(zip(failed["path"], failed["reason"], strict=True))
    for parcel in sent:
        names = [f"{place}/{name}" for name in parcel.names] if place else None
        for number, part in enumerate(parcel.parts):
            if part.content_hash or part.path in unreadable:
                exported = names[number] if names else part.path
                found.setdefault(part.path, (exported, parcel.split, parcel.label, *[None] * 3))
    verdicts = dict(selection.left_out)
    for follower, (image, *_) in selection.followers.items():
        if image in verdicts:
            verdicts[follower] = Verdict(verdicts[image].reason, f"it goes with {image}")
    verdicts |= {path: Verdict(Reason.UNREADABLE, words) for path, words in unreadable.items()}
    others = [path for path in (*selection.files["path"], *unreadable) if path not in found]
    facts = selection.files.set_index("path")[["split", "label"]].reindex(others)
    filtered = Verdict(Reason.FILTER, "it does not pass the filter")
    for path, split, label in facts.astype(object).where(facts.notna(), None).itertuples():
        why = verdicts.get(path, filtered)
        found[path] = None, split, label, str(why.reason), why.detail, why.copy_of
    return pd.DataFrame(
        [(path, *found[path]) for path in sorted(found)], columns=COLUMNS, dtype=object
    )
