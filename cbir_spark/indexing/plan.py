"""Comparing the sources with the table: what to read, what to remove, and what to set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cbir_spark.advice import option
from cbir_spark.arrays import Flags, Integers
from cbir_spark.engines.snapshot import holds
from cbir_spark.errors import ARCHIVE_CAUSES, Cause, CbirError
from cbir_spark.features.feature_set import FeatureSet
from cbir_spark.files.archives.members import Member
from cbir_spark.files.archives.opened import is_compressed_tar
from cbir_spark.files.exclusions import Exclusions
from cbir_spark.files.names import file_name
from cbir_spark.files.paths import is_archive
from cbir_spark.imaging import formats
from cbir_spark.indexing.inventory import Inventory, among, inside
from cbir_spark.indexing.options import IndexOptions
from cbir_spark.options import as_list
from cbir_spark.progress import Progress
from cbir_spark.table import properties, schema
from cbir_spark.table.properties import Properties


@dataclass(frozen=True)
class Plan:
    """What a run is to do. Its frames are indexed by path."""

    source: Inventory
    stored: pd.DataFrame  # The table's narrow columns, before the run.
    properties: Properties
    feature_sets: list[FeatureSet]
    files: pd.DataFrame  # Listed, and not excluded.
    rows: Integers  # The place of each of them in `stored`, or -1.
    new: pd.DataFrame
    changed: pd.DataFrame  # Listed, with a row that is out of date.
    # Outside the listing, and lacking some sets. With no size and time to go by, nothing else of
    # such a row is ever changed.
    upgrades: pd.DataFrame
    # The rows of `changed` and `upgrades` that lack only feature sets, with a flag for each set.
    lacking: pd.DataFrame
    gone: pd.DataFrame  # Rows.
    excluded: pd.Index  # Those of them that an exclusion names, or that moved under one.
    closed: pd.Index  # Archives and their members, in an index that no longer opens them.
    failed_before: pd.Index  # And unchanged since.

    def by_lacking_sets(self) -> Iterator[tuple[list[FeatureSet], pd.DataFrame]]:
        parts = [part for part in (self.changed, self.upgrades[["size", "modified"]]) if len(part)]
        for flags in self.lacking.drop_duplicates().to_numpy():
            paths = self.lacking.index[(self.lacking == flags).all(axis=1)]
            sets = [one for one, lacks in zip(self.feature_sets, flags, strict=True) if lacks]
            yield sets, _in_reading_order(pd.concat(parts).loc[paths])

    def without(self, sets: Sequence[FeatureSet]) -> "Plan":
        """Return the plan for all but some of the feature sets."""
        lacking = self.lacking.loc[:, [one not in sets for one in self.feature_sets]]
        whole = lacking.index[~lacking.any(axis=1)]
        return replace(
            self,
            feature_sets=[one for one in self.feature_sets if one not in sets],
            changed=self.changed[~self.changed.index.isin(whole)],
            upgrades=self.upgrades[~self.upgrades.index.isin(whole)],
            lacking=lacking.drop(whole),
        )

    def remainder(self, rows: pd.DataFrame) -> "Plan":
        """Return the plan that only fills in what the table's rows still lack."""
        lacking = lacking_sets(rows, self.feature_sets)
        behind = rows.index[lacking.any(axis=1)]
        listed = self.files[self.files.index.isin(behind[~rows["retry"][behind].astype(bool)])]
        upgrades = self.upgrades[self.upgrades.index.isin(behind)]
        return replace(
            self,
            new=self.new.head(0),
            changed=_in_reading_order(listed),
            upgrades=upgrades,
            lacking=lacking.loc[listed.index.append(upgrades.index)],
            gone=self.gone.head(0),
        )

    def rows_in(self, table: pd.DataFrame) -> Integers:
        """Return the place of each listed file among the table's rows, or -1."""
        return self.rows if table is self.stored else table.index.get_indexer(self.files.index)

    def is_outdated(self, rows: pd.DataFrame) -> pd.Series:
        return lacking_sets(rows, self.feature_sets).any(axis=1)


def make_plan(
    source: Inventory,
    stored: pd.DataFrame,
    wanted: Properties,
    options: IndexOptions,
    progress: Progress,
) -> Plan:
    """Plan a run. `wanted` are the table's properties with the changes that the options make."""
    feature_sets = [one for one in properties.feature_sets(wanted) if not one.is_supplied]
    lacking = lacking_sets(stored, feature_sets)
    outdated = np.asarray(lacking.to_numpy().any(axis=1))
    exclusions = Exclusions.stored(wanted)
    excluded = _excluded_rows(source, stored, exclusions, options, progress)
    exclusions = exclusions.anchored(source.files.index.tolist(), source.roots)

    is_out = source.excluded(exclusions)
    files = source.files[~is_out] if is_out.any() else source.files

    # Each path is looked up once. The flags that follow are those of the stored rows.
    row = stored.index.get_indexer(files.index)
    has_row, known = row >= 0, row[row >= 0]
    is_listed, is_same = np.zeros((2, len(stored)), bool)
    is_listed[known], is_same[known] = True, True
    for name in ("size", "modified" if "modified" in files else "content_hash"):
        is_same[known] &= files[name].to_numpy()[has_row] == stored[name].to_numpy()[known]
    has_failed, cause = stored["status"].to_numpy() == schema.FAILED, stored["cause"].to_numpy()
    retry, closed = stored["retry"].to_numpy(bool), _closed_archives(stored, wanted)
    again = retry | ~is_same | (has_failed & options.retry_failed)
    again |= among(stored.index, source.stale) | among(stored.index, closed)
    if formats.heic_installed():
        again |= cause == Cause.NEEDS_HEIC
    # A read that was denied or timed out leaves no hash, and is news each time.
    is_settled = ~retry | stored["content_hash"].notna().to_numpy() | (cause == Cause.NO_FILE)

    unlisted = stored[~is_listed]
    is_excluded = among(unlisted.index, source.files.index[is_out]) | excluded[~is_listed]
    gone = source.covers(unlisted) | is_excluded | among(unlisted.index, closed)
    is_excluded |= gone.to_numpy() & _seem_moved(unlisted, source.files[is_out], files)
    # A row from a DataFrame has no time, and its path need not name a file.
    readable = unlisted["modified"].notna() & source.reads_any_path
    upgrades = unlisted[outdated[~is_listed] & ~gone & readable].sort_index()
    only_behind = np.flatnonzero(is_listed & outdated & ~again)
    only_behind = np.append(only_behind, stored.index.get_indexer(upgrades.index))
    return Plan(
        source=source,
        stored=stored,
        properties={
            **wanted,
            **(exclusions.properties() if exclusions.anchors else {}),
            **properties.for_linking_sources(wanted, source.linking),
        },
        feature_sets=feature_sets,
        files=files,
        rows=row,
        new=_in_reading_order(files[~has_row]),
        changed=_in_reading_order(files.iloc[np.flatnonzero(has_row)[(again | outdated)[known]]]),
        upgrades=upgrades,
        lacking=lacking.iloc[only_behind],
        gone=unlisted[gone],
        excluded=unlisted.index[is_excluded],
        closed=closed,
        failed_before=stored.index[has_failed & is_settled & is_same],
    )


def _seem_moved(rows: pd.DataFrame, excluded: pd.DataFrame, others: pd.DataFrame) -> Flags:
    """Flag the rows that have the size and time of an excluded file, which is never read.

    Uncompressed files that were unpacked together all share those, so then the name must agree too.
    """
    if not (len(rows) and len(excluded) and "modified" in excluded):
        return np.zeros(len(rows), bool)

    def stamps(files: pd.DataFrame, with_names: bool = False) -> pd.MultiIndex:
        facts = files[["size", "modified"]].astype(float)
        names = {"name": files.index.map(file_name)} if with_names else {}
        return pd.MultiIndex.from_frame(facts.assign(**names))

    is_telling = stamps(rows).isin(stamps(excluded)) & ~stamps(rows).isin(stamps(others))
    return np.asarray(is_telling | stamps(rows, True).isin(stamps(excluded, True)))


def _closed_archives(stored: pd.DataFrame, wanted: Properties) -> pd.Index:
    if properties.ARCHIVES not in wanted or properties.opens_archives(wanted):
        return stored.index[:0]
    is_opened = stored["cause"].isin(ARCHIVE_CAUSES) & ~stored["retry"]
    return stored.index[is_opened | inside(stored, stored.index[is_opened])]


def _in_reading_order(files: pd.DataFrame) -> pd.DataFrame:
    """Sort by path, but for the members of a compressed tar, which can only be read forwards."""

    def key(path: str, job: object) -> str:
        if isinstance(job, Member) and is_compressed_tar(archive := job.archive[0]):
            return f"{archive}/{job.entry.order[0][0]:020}{path}"
        # An archive's row vouches for its members', so it comes after them.
        # The character "0" sorts just after "/".
        return f"{path}0" if is_archive(path) else path

    if "job" not in files:
        return files.sort_index()
    return files.sort_index(key=lambda paths: pd.Index(map(key, paths, files["job"])))


def lacking_sets(rows: pd.DataFrame, feature_sets: Sequence[FeatureSet]) -> pd.DataFrame:
    """Say for each set which images lack it, or have another version or model."""
    is_image = rows["status"].to_numpy() == schema.INDEXED
    flags = [is_image & ~holds(rows, one, "The index").to_numpy() for one in feature_sets]
    return pd.DataFrame(dict(enumerate(flags)), rows.index)


def _excluded_rows(
    source: Inventory,
    stored: pd.DataFrame,
    exclusions: Exclusions,
    options: IndexOptions,
    progress: Progress,
) -> Flags:
    """Flag the rows that an exclusion names, whatever their source."""
    held = stored.index.tolist()
    excluded = exclusions.names(held)
    has_source = bool(source.roots) or len(source.files) > 0
    for glob in as_list(options.exclude):
        named = exclusions.only(glob).names(held, () if has_source else None)
        excluded |= named
        if not (named.any() or source.excluded(exclusions.only(glob)).any()):
            progress(f"The exclusion {glob} matches no file")
    if not (has_source or options.allow_mass_removal) and 2 * excluded.sum() > len(held):
        raise CbirError(
            f"That would exclude {excluded.sum():,} of the index's {len(held):,} files: check "
            f"the glob, or confirm with {option('allow_mass_removal', True)}."
        )
    return excluded
