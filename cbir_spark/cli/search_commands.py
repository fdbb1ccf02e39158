"""The commands that find images."""

from operator import methodcaller
from typing import Annotated, Any

import pandas as pd
from typer import Argument, Option

from cbir_spark.api import explanation, searches
from cbir_spark.api.findings import Findings
from cbir_spark.api.hits import blank_queries
from cbir_spark.api.image_index import ImageIndex
from cbir_spark.api.options import AuditOptions, DuplicatesOptions, OutliersOptions, SearchOptions
from cbir_spark.cli.common import (
    Engines,
    Formatting,
    Html,
    Index,
    Outputs,
    Overwrite,
    check_page,
)
from cbir_spark.cli.evaluation_commands import table_of_labels
from cbir_spark.cli.from_api import options_of
from cbir_spark.cli.printing import (
    Format,
    print_json,
    print_rows,
    printable,
    say,
    write_page,
)
from cbir_spark.engines.choice import Choice
from cbir_spark.errors import CbirError
from cbir_spark.files import paths
from cbir_spark.files.filesystems import Storage
from cbir_spark.indexing import queries
from cbir_spark.parts import part_search
from cbir_spark.progress import working
from cbir_spark.table.damage import check_present
from cbir_spark.table.location import Location

_BLANKS_NAMED = 5


@options_of(SearchOptions)
def query(
    location: Index,
    outputs: Outputs,
    images: Annotated[
        list[str] | None, Argument(metavar="[IMAGE_OR_FOLDER]...", help="Files, folders or URIs.")
    ] = None,
    indexed: Annotated[
        bool, Option("--indexed", help="The images are paths in the index, and are not read.")
    ] = False,
    engine: Engines = Choice.AUTO,
    **options: Any,
) -> None:
    """Find the images that look like each query, copy it, share a part of it, or fit words."""
    asked: queries.Query | None = images or None
    search = searches.choose(SearchOptions(asked, **options))
    check_present(Location.parse(location))
    if images and indexed:
        asked = [queries.Indexed(image) for image in images]
    elif images and engine.may_start_spark(Location.parse(location)):
        asked = _loaded_first(images, search)

    def search_in(index: ImageIndex) -> pd.DataFrame:
        hits = index.search(asked, **options)
        for path in () if options["parts"] else blank_queries(hits)[:_BLANKS_NAMED]:
            say(f"{path} has little content, so only an identical file counts as its copy")
        return outputs.deliver(hits)

    print_rows(outputs.run(engine, location, search_in), outputs.style, heading="query")


def _loaded_first(images: list[str], search: searches.Search) -> queries.Query:
    """Read local queries before Spark starts, so that a bad one is reported at once."""
    if any(paths.is_uri(paths.canonical(image)) for image in images):
        return images
    sets = search.feature_sets + search.query_sets
    known = [one for one in sets if not one.by_model]  # The index has yet to name its model.
    with working():
        loaded = queries.load(images, Storage(), known, progress=say)
    return queries.Loaded(loaded) if len(known) == len(sets) else images


@options_of(DuplicatesOptions)
def duplicates(
    location: Index, outputs: Outputs, engine: Engines = Choice.AUTO, **options: Any
) -> None:
    """Group copies, name the best of each group, and prove which can be deleted."""
    DuplicatesOptions(**options)  # Mistakes are found before Spark starts.
    if options["against"] is not None:
        check_present(Location.parse(options["against"]))
    others = options["against"], table_of_labels(options["labels"])
    find = methodcaller("duplicates", **options)
    outputs.report(engine, location, find, *others, heading="group")


@options_of(AuditOptions)
def audit(
    location: Index,
    outputs: Outputs,
    groups: Annotated[
        bool, Option("--groups", help="Put the duplicate groups on the page of --html too.")
    ] = False,
    engine: Engines = Choice.AUTO,
    **options: Any,
) -> None:
    """List the faulty images and the doubtful labels, with reasons. No file is deleted."""
    AuditOptions(**options)  # Mistakes are found before Spark starts.
    if groups and not outputs.html:
        raise CbirError("--groups adds to a page: give --html too.")

    def find_in(index: ImageIndex) -> Findings:
        findings = index.audit(**options)
        if groups:
            shared = ("labels", "method", "profile", "where")
            copies = index.duplicates(**{name: options[name] for name in shared})
            findings = findings.with_groups(outputs.joined(copies))
        return findings

    outputs.report(engine, location, find_in, table_of_labels(options["labels"]), heading="finding")


@options_of(OutliersOptions)
def outliers(
    location: Index, outputs: Outputs, engine: Engines = Choice.AUTO, **options: Any
) -> None:
    """List the images least like the rest of the index, or of their label."""
    OutliersOptions(**options)  # Mistakes are found before Spark starts.

    def find_in(index: ImageIndex) -> pd.DataFrame:
        return outputs.deliver(index.outliers(**options))

    rows = outputs.run(engine, location, find_in, table_of_labels(options["labels"]))
    print_rows(rows, outputs.style, heading="label" if options["labels"] else None)


def explain(
    a: Annotated[str, Argument(help="An image file or URI.")],
    b: Annotated[str, Argument(help="Another.")],
    html: Html = None,
    overwrite: Overwrite = False,
    style: Formatting = Format.TABLE,
) -> None:
    """Show what agrees and what differs between two images, region by region."""
    check_page(html, overwrite)
    found = explanation.explain(a, b)
    if html:
        write_page(found.to_html(), html)
    if style == Format.JSON:
        copy = found.copy and {
            "differences": found.differences,
            "relation": found.relation,
            "redundant": found.redundant,
            "correlation": found.copy.correlation,
            "alignment": found.copy.alignment[:2].tolist(),
        }
        shared = found.shared and {name: getattr(found.shared, name) for name in part_search.FACTS}
        names = ("distance", "p_value", "sentence", "copy", "failed_check")
        facts = {name: getattr(found, name) for name in names}
        print_json(
            facts | {"copy": copy, "shared": shared, "tests": found.tests.to_dict("records")}
        )
        return
    if style == Format.TABLE:
        print(f"{printable(repr(found))}\n")
    print_rows(found.tests, style, heading="region")
