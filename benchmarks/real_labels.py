"""The audit on labels that people really got wrong, beside cleanlab on the same vectors.

    python benchmarks/real_labels.py FOLDER LIST INDEX

LIST has the columns path, label and true_label, with paths from FOLDER. INDEX is built if it does
not exist, which needs the extra `embedding`.
"""

import argparse
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from figures import print_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize

from cbir_spark import ImageIndex
from cbir_spark.curation import label_checks
from cbir_spark.methods import registry


def main():
    sys.path.append(sys.path.pop(0))  # cleanlab needs Hugging Face's `datasets`, and not ours.
    from cleanlab import Datalab
    from cleanlab.rank import get_label_quality_scores

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "list", "index"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    args = parser.parse_args()
    truth = pd.read_csv(args.list)
    truth["path"] = f"{args.folder}/" + truth["path"]
    is_wrong, index = truth["label"] != truth["true_label"], ImageIndex.local(args.index)
    index.update(truth[["path"]], features="embedding").check()

    with patch.object(label_checks, "doubts", wraps=label_checks.doubts) as doubting:
        rows = index.audit(labels=truth[["path", "label"]], method="embedding").to_pandas()
    vote = doubting.call_args.args[0]
    unlisted_too = truth["path"].map(pd.Series(vote.verdicts.wrong, vote.images.index)).fillna(0)
    doubts = rows[rows["finding"] == "label_doubtful"].set_index("path")["score"]
    ours = truth["path"].map(doubts).fillna(0)

    view = index._view
    scorer = view.scorer(registry.find("embedding"))
    vectors = scorer.prepare(view.collection.in_order(truth["path"], scorer.columns))["vector"]
    vectors, codes = normalize(vectors), pd.factorize(truth["label"])[0]
    lab = Datalab({"label": codes}, label_name="label", verbosity=0)
    lab.find_issues(features=vectors, issue_types={"label": {}})
    issues = lab.get_issues("label")
    model = LogisticRegression(max_iter=1000)
    # The list is in the order of the true labels, which folds that are not shuffled would reveal.
    folds = StratifiedKFold(shuffle=True, random_state=0)
    predicted = cross_val_predict(model, vectors, codes, cv=folds, method="predict_proba")

    def scored(name, scores, is_flagged):
        hits = (is_wrong & is_flagged).sum()
        precision = average_precision_score(is_wrong, scores)
        return name, precision, is_flagged.sum(), hits / is_flagged.sum(), hits / is_wrong.sum()

    linear = Datalab({"label": codes}, label_name="label", verbosity=0)
    linear.find_issues(pred_probs=predicted, issue_types={"label": {}})
    tools = [
        scored("The audit's rows", ours, ours > 0),
        scored("Its scores for every image", unlisted_too, ours > 0),
        scored("cleanlab, by neighbours", -issues["label_score"], issues["is_label_issue"]),
        scored(
            "cleanlab, by logistic regression",
            -get_label_quality_scores(codes, predicted),
            linear.get_issues("label")["is_label_issue"],
        ),
    ]
    print_table(["Tool", "Average precision", "Flagged", "Precision", "Recall"], tools)


if __name__ == "__main__":
    main()
