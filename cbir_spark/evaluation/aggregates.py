"""Turn the scores of single queries into means, intervals, curves and comparisons."""

from dataclasses import dataclass

import pandas as pd

from cbir_spark.stats import significance

ALL = "(all)"
_LOWER_IS_BETTER = ("mean_rank",)


@dataclass(frozen=True, repr=False)
class Evaluation:
    scores: pd.DataFrame  # By query path, as a QueryScorer gives them.
    labels: pd.Series  # By query path.
    unmatched: tuple[str, ...] = ()  # Labelled names that match no indexed image.

    @property
    def per_query(self) -> pd.DataFrame:
        return self._part("measure")

    @property
    def overall(self) -> pd.DataFrame:
        """Return each measure's mean, with its 95% confidence interval."""
        return _means(ALL, self.per_query)

    @property
    def per_class(self) -> pd.DataFrame:
        parts = [_means(str(label), some) for label, some in self.per_query.groupby(self.labels)]
        return pd.concat(parts, ignore_index=True)

    @property
    def precision_by_recall(self) -> pd.Series:
        return self._part("precision").mean()

    @property
    def by_alpha(self) -> pd.DataFrame:
        """Return each alpha's mAP, number of passing results and false match rate."""
        irrelevant = max(self._part("irrelevant").to_numpy().sum(), 1)
        columns = {name: self._part(name).mean() for name in ("mAP", "results")}
        return pd.DataFrame(
            columns | {"false_match_rate": self._part("false_matches").sum() / irrelevant}
        ).rename_axis("alpha")

    def __repr__(self) -> str:
        return self.overall.to_string(index=False)

    def _part(self, kind: str) -> pd.DataFrame:
        names = [name for name in self.scores.columns if name[0] == kind]
        return self.scores[names].set_axis([name[1] for name in names], axis=1)


def _means(label: str, scores: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for measure, values in scores.items():
        mean, half = values.mean(), significance.half_interval(values.to_numpy(float))
        least, most = (1, float("inf")) if measure == "mean_rank" else (0, 1)
        low, high = max(mean - half, least), min(mean + half, most)
        rows.append((label, len(values), measure, mean, low, high))
    return pd.DataFrame(rows, columns=["label", "queries", "measure", "value", "low", "high"])


def compare(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each measure, from two configurations' scores on the same queries."""
    rows = []
    for measure in first.columns:
        a, b = first[measure].to_numpy(float), second[measure].to_numpy(float)
        unpaired, paired = significance.unpaired_test(a, b), significance.paired_test(a, b)
        better = "A" if (paired.statistic > 0) != (measure in _LOWER_IS_BETTER) else "B"
        rows.append(
            {
                "measure": measure,
                "a": a.mean(),
                "b": b.mean(),
                "q": unpaired.statistic,
                "degrees": unpaired.degrees,
                "critical_05": significance.critical_value(unpaired.degrees, 0.05),
                "critical_01": significance.critical_value(unpaired.degrees, 0.01),
                "p_value": unpaired.p_value,
                "paired_t": paired.statistic,
                "paired_p": paired.p_value,
                "better": better if paired.p_value < 0.05 else "neither",
            }
        )
    return pd.DataFrame(rows)
