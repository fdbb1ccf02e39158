"""The commands that build and look after an index."""

import os
import shlex
from dataclasses import asdict
from typing import Annotated, Any

import pandas as pd
import typer
from typer import Argument, Option

from cbir_spark.api.image_index import ImageIndex
from cbir_spark.cli.common import Engine, Engines, Formatting, Index, Outputs, on_spark
from cbir_spark.cli.from_api import options_of
from cbir_spark.cli.printing import Format, print_json, print_rows, say
from cbir_spark.engines.embedded import status as local_status
from cbir_spark.engines.embedded.snapshot import LocalSnapshot
from cbir_spark.files import paths
from cbir_spark.indexing.changes import Changes
from cbir_spark.indexing.removals import missing_source
from cbir_spark.indexing.status import Status
from cbir_spark.indexing.summary import Summary
from cbir_spark.table.damage import check_present
from cbir_spark.table.location import Location

_PLANNED_SHOWN, _FAILURES_SHOWN = 100, 5


@options_of(ImageIndex.update)
def index(
    location: Index,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE...", help="Folders, files or URIs. With none, it upgrades."),
    ] = None,
    style: Formatting = Format.TABLE,
    **options: Any,
) -> None:
    # Spark takes a while to start, so mistakes are looked for first.
    Changes._make(options[name] for name in Changes._fields).check()
    roots, with_spark = [paths.canonical(one) for one in sources or ()], options["read_with_spark"]
    if not roots:
        check_present(Location.parse(location))
    for root in () if options["allow_mass_removal"] or with_spark else roots:
        if not (paths.is_uri(root) or os.path.exists(root)):
            raise missing_source(root)
    reads_s3 = with_spark and any(root.startswith("s3://") for root in roots)
    with on_spark(location, reads_s3=reads_s3) as spark:
        summary = ImageIndex(spark, location, progress=say).update(sources or (), **options)
    _report_changes(summary, options["dry_run"])
    print_rows(pd.DataFrame([summary.counts()]), style)
    if summary.problems:
        raise typer.Exit(1)


def _report_changes(summary: Summary, dry_run: bool) -> None:
    for outcome, files in summary.changes.groupby("outcome"):
        shown = _PLANNED_SHOWN if dry_run else _FAILURES_SHOWN if outcome == "failed" else 0
        prefix = f"Would be {outcome}" if dry_run else str(outcome).capitalize()
        for path, reason in files[["path", "reason"]].head(shown).to_numpy():
            say(f"{prefix}: {path}" + (f" ({reason})" if isinstance(reason, str) else ""))
        if 0 < shown < len(files):
            say(f"{prefix}: {len(files) - shown:,} more")
        elif outcome == "upgraded" and not dry_run:
            say(f"Added the missing features to {len(files):,} indexed images, not counted below")


def status(
    location: Index,
    failures: Annotated[bool, Option("--failures", help="List each failed file instead.")] = False,
    style: Formatting = Format.TABLE,
    engine: Engines = Engine.AUTO,
) -> None:
    """Show counts, settings, feature sets, failures by reason, and recent runs."""

    def local() -> Status | pd.DataFrame:
        snapshot = LocalSnapshot(Location.parse(location), None)
        return local_status.failures(snapshot) if failures else local_status.status(snapshot)

    def with_spark() -> Status | pd.DataFrame:
        with Outputs().index(location) as opened:
            return opened.failures() if failures else opened.status()

    found = engine.run(local, with_spark)
    if isinstance(found, pd.DataFrame):
        print_rows(found, style)
        return
    facts = asdict(found)
    if style == Format.JSON:
        print_json(facts)
        return
    details = [pd.DataFrame(facts.pop(name)) for name in ("feature_sets", "reasons", "runs")]
    facts["features"] = " ".join(found.features)
    facts["model"] = found.model or ""
    facts["excluded"] = shlex.join(found.excluded)
    if style == Format.CSV:
        print_rows(pd.DataFrame([facts]), style)
        return
    print_rows(pd.DataFrame({"fact": list(facts), "value": map(str, facts.values())}), style)
    for rows in filter(len, details):
        print()
        print_rows(rows, style)


def drop(
    source: Annotated[str, Argument(help="A folder, file or URI.")],
    location: Index,
    style: Formatting = Format.TABLE,
) -> None:
    """Remove a source's rows from the index. No image is touched."""
    with Outputs().index(location) as opened:
        removed = opened.drop(source)
    print_rows(pd.DataFrame([{"removed": removed}]), style)


def move(
    old: Annotated[str, Argument(help="The prefix that the index knows.")],
    new: Annotated[str, Argument(help="Where the same files are now.")],
    location: Index,
    style: Formatting = Format.TABLE,
) -> None:
    """Follow a source to a new prefix, without decoding its images again."""
    with Outputs().index(location) as opened:
        moved = opened.move(old, new)
    print_rows(pd.DataFrame([{"moved": moved}]), style)
