"""Plots of an evaluation."""

from typing import TYPE_CHECKING

from cbir_spark.evaluation.aggregates import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(evaluation: Evaluation) -> "Figure":
    """Draw precision against recall, then mAP and the number of results against alpha.

    Args:
        evaluation: From `ImageIndex.evaluate`.

    Example:
        >>> plot(index.evaluate("folder")).savefig("ranking.png")
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    by_alpha = evaluation.by_alpha
    curves = (
        (evaluation.precision_by_recall, "Recall", "Interpolated precision"),
        (by_alpha["mAP"], "Significance level (alpha)", "mAP of the results that pass"),
        (by_alpha["results"], "Significance level (alpha)", "Results per query"),
    )
    for axes, (curve, across, upward) in zip(figure.subplots(1, 3), curves, strict=True):
        axes.plot(curve.index.astype(float), curve, marker="o", color="#1f6feb", clip_on=False)
        axes.set(xlabel=across, ylabel=upward, ylim=(0, None if curve is curves[-1][0] else 1))
        axes.set_xscale("linear" if across == "Recall" else "log")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
