"""The commands that leave a user with a clean data set."""

from typing import Any

from cbir_spark.api.curation_options import ExportOptions, LeaksOptions
from cbir_spark.cli.common import Engines, Index, Outputs
from cbir_spark.cli.evaluation_commands import table_of_labels
from cbir_spark.cli.from_api import options_of
from cbir_spark.curation import decisions
from cbir_spark.curation.export import manifest
from cbir_spark.curation.export.run import As
from cbir_spark.engines.choice import Choice
from cbir_spark.table.damage import check_present
from cbir_spark.table.location import Location


@options_of(LeaksOptions)
def leaks(location: Index, outputs: Outputs, engine: Engines = Choice.AUTO, **options: Any) -> None:
    """Find the images of a test or validation split that are also in an earlier one."""
    LeaksOptions(**options)  # Mistakes are found before Spark starts.
    if options["against"] is not None:
        check_present(Location.parse(options["against"]))
    others = options["against"], table_of_labels(options["splits"], "split")
    outputs.report(engine, location, lambda index: index.leaks(**options), *others)


@options_of(ExportOptions)
def export(
    location: Index,
    outputs: Outputs,
    engine: Engines = Choice.AUTO,
    **options: Any,
) -> None:
    """Write a clean data set, with a row that says where each image went, or why not."""
    to, options["overwrite"] = options["to"], outputs.overwrite
    form = ExportOptions(**options).form  # Mistakes are found before Spark starts.
    if options["decisions"] is not None:
        decisions.read(options["decisions"])
    tables = table_of_labels(options["labels"]), table_of_labels(options["splits"], "split")
    written = to if form == As.MANIFEST and not manifest.is_file(to) else None
    outputs.report(engine, location, lambda index: index.export(**options), *tables, written)
