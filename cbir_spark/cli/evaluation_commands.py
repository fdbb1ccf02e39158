"""The commands that measure and improve ranking on labelled images."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Argument, Option

from cbir_spark.api.image_index import ImageIndex
from cbir_spark.api.options import CompareOptions, Configuration, EvaluateOptions, TuneOptions
from cbir_spark.cli.common import (
    Engines,
    Formatting,
    Index,
    Outputs,
    Overwrite,
    Version,
    check_file,
)
from cbir_spark.cli.from_api import options_of
from cbir_spark.cli.printing import Format, print_rows, say
from cbir_spark.engines.choice import Choice
from cbir_spark.evaluation.labels import read_csv
from cbir_spark.files import writing
from cbir_spark.report import plots
from cbir_spark.search.user_tables import is_csv

_CONFIGURATION_HELP = "A method or a profile file, with +expand for query expansion."


def table_of_labels(labels: str | None, kind: str = "label") -> str | None:
    """Return the labels' location if they are a table. Check a CSV now, before Spark starts."""
    if labels is None or labels == "folder":
        return None
    if is_csv(labels):
        read_csv(Path(labels), kind)
        return None
    return labels


def _labelled(
    engine: Choice, location: str, version: int | None, method: Callable[..., Any], options: Any
) -> Any:
    work = partial(method, **vars(options))
    return Outputs(version).run(engine, location, work, table_of_labels(options.labels))


@options_of(EvaluateOptions)
def evaluate(
    location: Index,
    per_class: Annotated[
        bool, Option("--per-class/--overall", help="Whether each label gets rows too.")
    ] = True,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also draw precision against recall, and the effect of alpha."),
    ] = None,
    overwrite: Overwrite = False,
    version: Version = None,
    style: Formatting = Format.TABLE,
    engine: Engines = Choice.AUTO,
    **options: Any,
) -> None:
    """Measure the ranking, with every labelled image as a query."""
    check_file(plot, (".png", ".svg", ".pdf"), overwrite)
    evaluation = _labelled(
        engine, location, version, ImageIndex.evaluate, EvaluateOptions(**options)
    )
    if plot:
        plots.plot(evaluation).savefig(drawn := io.BytesIO(), format=plot.suffix[1:].lower())
        writing.write(plot, drawn.getvalue())
        say(f"Wrote {plot}")
    parts = [evaluation.overall, evaluation.per_class] if per_class else [evaluation.overall]
    # A terminal shows the end of long output, so there the overall figures come last.
    print_rows(pd.concat(parts[::-1] if style == Format.TABLE else parts), style, heading="label")


@options_of(CompareOptions)
def compare(
    a: Annotated[str, Argument(help=_CONFIGURATION_HELP)],
    b: Annotated[str, Argument(help="Another.")],
    location: Index,
    version: Version = None,
    style: Formatting = Format.TABLE,
    engine: Engines = Choice.AUTO,
    **options: Any,
) -> None:
    """Test whether configuration A ranks better than B, by each measure."""
    chosen = CompareOptions(_configuration(a), _configuration(b), **options)
    print_rows(_labelled(engine, location, version, ImageIndex.compare, chosen), style)


def _configuration(text: str) -> Configuration:
    name = text.removesuffix("+expand")
    is_profile = name.lower().endswith(".json")
    configuration = Configuration(profile=name) if is_profile else Configuration(method=name)
    configuration["expand"] = name != text
    return configuration


@options_of(TuneOptions)
def tune(
    location: Index,
    profile: Annotated[Path, Option(metavar="FILE", help="Where to write the weights.")] = Path(
        "profile.json"
    ),
    overwrite: Overwrite = False,
    version: Version = None,
    style: Formatting = Format.TABLE,
    engine: Engines = Choice.AUTO,
    **options: Any,
) -> None:
    """Fit the weights of regions to half of the labelled images, and test them on the rest."""
    check_file(profile, (".json",), overwrite)
    tuning = _labelled(engine, location, version, ImageIndex.tune, TuneOptions(**options))
    tuning.save(profile)
    print_rows(tuning.held_out, style)
    first = tuning.held_out.iloc[0]
    no_gain = "that is no significant gain, so keep the default"
    advice = f"use it with --profile {profile}" if first["better"] == "A" else no_gain
    say(
        f"Wrote {profile}. On held-out queries mAP is {first['a']:.3f} tuned (a) against "
        f"{first['b']:.3f} (b): {advice}."
    )
