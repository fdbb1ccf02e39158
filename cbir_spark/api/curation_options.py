"""The options of `leaks` and `export`."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any, cast

from cbir_spark.advice import option
from cbir_spark.api.options import Filter, VoteOptions, labels_option, prefer_option, where_option
from cbir_spark.curation import splitting
from cbir_spark.curation.export import manifest
from cbir_spark.curation.export.run import As, Export
from cbir_spark.curation.finding import Finding
from cbir_spark.curation.leaks.twins import ALPHA
from cbir_spark.errors import CbirError
from cbir_spark.evaluation.labelled import LabelSource, read_labels, read_splits
from cbir_spark.options import (
    ARGUMENT,
    FILE,
    FLAG,
    PROBABILITY,
    Kind,
    Options,
    Place,
    Places,
    as_list,
    declare,
)
from cbir_spark.search.index_view import IndexView


def splits_option(purpose: str) -> Any:
    return declare(
        Kind(str, "FROM"),
        f"{purpose}: the word folder, which is the default, or a CSV file or table with the "
        "columns path and split.",
        in_python="In Python, also a DataFrame or a dict.",
    )


def _form(keyword: str, given: Any) -> As:
    if given not in list(As):
        raise CbirError(f"{option(keyword)} cannot be {given!r}: choose from {', '.join(As)}.")
    return As(given)


def _findings(keyword: str, given: Any) -> tuple[str, ...]:
    names = " ".join(as_list(given)).replace(",", " ").split()
    if unknown := set(names) - {*Finding, "all"}:
        choices = ", ".join(Finding)
        raise CbirError(
            f"{min(unknown)!r} is no finding: give {option(keyword)} all, or {choices}."
        )
    return tuple(map(str, Finding if "all" in names else names))


@dataclass(frozen=True, kw_only=True)
class LeaksOptions(Options):
    splits: LabelSource | None = splits_option("Each image's split")
    against: Any = declare(
        Kind(str, "LOC"),
        "In place of splits, find this index's images in the index at this location.",
        in_python="In Python, also an ImageIndex or a Searcher.",
    )
    alpha: float = declare(
        PROBABILITY,
        "The highest p-value of a near pair: the chance that an unrelated image has so good a "
        "match anywhere in the collection. With 0, only copies and identical files count.",
        ALPHA,
    )
    where: "Filter | None" = where_option("Only among this index's rows")

    def check(self) -> None:
        if self.against is not None and self.splits is not None:
            raise CbirError(f"Splits play no part in {option('against')}: drop {option('splits')}.")


@dataclass(frozen=True)
class ExportOptions(VoteOptions):
    to: Place = declare(
        Kind(str, "PLACE"),
        "A new or empty folder, or a place on S3. For a manifest, a .csv or .parquet file, or the "
        "location of a Delta table.",
        MISSING,
    )
    _: KW_ONLY
    as_: str | None = declare(
        Kind(str, "FORM", _form),
        "files, links, tar for WebDataset's shards, or manifest. The default is files, or a "
        "manifest for a place that ends in .csv or .parquet.",
    )
    decisions: Place | None = declare(FILE, "The CSV file of a review.")
    labels: LabelSource | None = labels_option("Put each image in its label's folder")
    splits: LabelSource | None = splits_option("The splits that the images have")
    split: str | Mapping[str, float] | None = declare(
        Kind(str, "SHARES", splitting.parsed_shares),
        "Make new splits that no leak crosses, such as train=80,val=10,test=10.",
        in_python="In Python, also a dict.",
    )
    without_leaks: bool = declare(
        FLAG, "Keep the given splits, and leave out the training side of each leak.", False
    )
    best_only: bool = declare(
        FLAG, "Of each group of copies, leave out all but the best, even with no proof.", False
    )
    leave_out: str | Iterable[str] = declare(
        Kind(list[str], "FINDING", _findings),
        "Leave out the images with this finding of the audit, such as dark, or with any for all.",
        (),
    )
    prefer: Places = prefer_option()
    dry_run: bool = declare(FLAG, "Give the rows, and write nothing.", False)
    overwrite: bool = declare(ARGUMENT, "Replace an earlier export or manifest.", False)

    @property
    def form(self) -> As:
        return As(self.as_ or (As.MANIFEST if manifest.is_file(str(self.to)) else As.FILES))

    def resolved(self, view: IndexView) -> Export:
        """Read the labels and the splits."""
        labels = self.labels is not None and read_labels(view, self.labels, needed=False)
        return Export(
            to=self.to,
            form=self.form,
            labels=labels.by_path if labels else None,
            splits=read_splits(view, self.splits),
            shares=cast(splitting.Shares | None, self.split),
            decisions=self.decisions,
            leave_out=as_list(self.leave_out),
            prefer=as_list(self.prefer),
            voting=self.voting,
            without_leaks=self.without_leaks,
            best_only=self.best_only,
            overwrite=self.overwrite,
            dry_run=self.dry_run,
        )

    def check(self) -> None:
        if self.split is not None and (self.without_leaks or self.splits is not None):
            given = option("without_leaks" if self.without_leaks else "splits")
            raise CbirError(f"{option('split')} replaces the given splits: leave out {given}.")
        asked = set(as_list(self.leave_out))
        of_labels = asked & {Finding.LABEL_CONFLICT, Finding.LABEL_DOUBTFUL}
        if of_labels and self.labels is None and asked != set(Finding):
            raise CbirError(f"The finding {min(of_labels)} needs labels: add {option('labels')}.")
        super().check()
