"""The commands that build and look after an index."""

import os
import shlex
from dataclasses import asdict
from typing import Annotated, Any

import pandas as pd
import typer
from typer import Argument, Option

from cbir_spark.api.image_index import ImageIndex
from cbir_spark.cli.common import Engines, Formatting, Index, Outputs, on_engine
from cbir_spark.cli.from_api import options_of
from cbir_spark.cli.printing import Format, print_json, print_rows, say
from cbir_spark.engines.choice import Choice
from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.files import paths
from cbir_spark.indexing.options import IndexOptions
from cbir_spark.indexing.removals import missing_source
from cbir_spark.indexing.summary import Summary
from cbir_spark.search.user_tables import is_parquet
from cbir_spark.table.damage import check_present
from cbir_spark.table.location import Location

_PLANNED_SHOWN, _FAILURES_SHOWN = 100, 5


@options_of(IndexOptions)
def index(
    location: Index,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE...", help="Folders, files or URIs. With none, it upgrades."),
    ] = None,
    style: Formatting = Format.TABLE,
    engine: Engines = Choice.AUTO,
    **options: Any,
) -> None:
    """Bring the index in line with its sources, reading only what has changed."""
    # Spark takes a while to start, so mistakes are looked for first.
    chosen, roots = IndexOptions(**options), [paths.canonical(one) for one in sources or ()]
    if not (roots or chosen.repair):
        check_present(Location.parse(location))
    for root in () if chosen.allow_mass_removal or chosen.read_with_spark else roots:
        if not (paths.is_uri(root) or os.path.exists(root)):
            raise missing_source(root)

    def update(spark: SparkSession | None) -> Summary:
        return ImageIndex(spark, location, progress=say).update(sources or (), **options)

    tables = [None if is_parquet(options["vectors"]) else options["vectors"]]
    through_spark = roots if chosen.read_with_spark else []
    summary = on_engine(engine, update, location, *tables, *through_spark)
    _report_changes(summary, chosen.dry_run)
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
    engine: Engines = Choice.AUTO,
) -> None:
    """Show counts, settings, feature sets, failures by reason, and recent runs."""
    if failures:
        print_rows(Outputs().run(engine, location, ImageIndex.failures), style)
        return
    found = Outputs().run(engine, location, ImageIndex.status)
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
    engine: Engines = Choice.AUTO,
) -> None:
    """Remove a source's rows from the index. No image is touched."""
    removed = Outputs().run(engine, location, lambda index: index.drop(source))
    print_rows(pd.DataFrame([{"removed": removed}]), style)


def move(
    old: Annotated[str, Argument(help="The prefix that the index knows.")],
    new: Annotated[str, Argument(help="Where the same files are now.")],
    location: Index,
    style: Formatting = Format.TABLE,
    engine: Engines = Choice.AUTO,
) -> None:
    """Follow a source to a new prefix, without decoding its images again."""
    moved = Outputs().run(engine, location, lambda index: index.move(old, new))
    print_rows(pd.DataFrame([{"moved": moved}]), style)
