# Databricks notebook source
# MAGIC %md
# MAGIC # Cleaning a collection
# MAGIC This writes a table of the images worth keeping, and another with the reason
# MAGIC for each one left out. No file is deleted. Labels are the word `folder`, or a CSV file or
# MAGIC table with the columns `path` and `label`.

# COMMAND ----------

# In full, since serverless compute does not promise a working folder.
dbutils.widgets.text("package", "/Workspace/Shared/cbir-spark", "This repository, or its wheel")
package = dbutils.widgets.get("package")

# COMMAND ----------

# MAGIC %pip install "$package"

# COMMAND ----------

dbutils.widgets.text("index", "main.photos.index", "Index table")
dbutils.widgets.text("labels", "", "Labels, if any")
dbutils.widgets.text("method", "regions", "Method that checks them")
dbutils.widgets.text("output", "main.photos.deduplicated", "New table of paths to keep")
dbutils.widgets.text("rule", "keep", "keep: all that add something. best: one of each group")
dbutils.widgets.text("leave_out", "", "Findings to leave out unseen, such as dark,blurred, or all")
dbutils.widgets.text("prefer", "", "Of equal files, keep those under this glob")
dbutils.widgets.text("page", "", "HTML file to review on, if any")
dbutils.widgets.text("decisions", "", "CSV file from the review, if any")

# COMMAND ----------

from pathlib import Path

import pandas as pd

from cbir_spark import ImageIndex

rule, output = dbutils.widgets.get("rule"), dbutils.widgets.get("output")
if rule not in ("keep", "best"):
    raise ValueError(f"The rule is {rule!r}: choose keep or best.")
kinds = {"blank", "dark", "overexposed", "blurred", "tiny", "label_doubtful", "label_conflict"}
unseen = set(dbutils.widgets.get("leave_out").replace(",", " ").split())
if unknown := unseen - kinds - {"all", "unreadable"}:
    raise ValueError(f"{min(unknown)!r} is no finding: choose all, or from {sorted(kinds)}.")
unseen = {"unreadable", *(kinds if "all" in unseen else unseen)}
# One version throughout, in case a nightly run commits meanwhile.
location = dbutils.widgets.get("index")
index = ImageIndex(spark, location, version=ImageIndex(spark, location).version)

# COMMAND ----------

# MAGIC %md
# MAGIC The audit comes first. A finding needs review, so only the unreadable files are left out,
# MAGIC and the findings named in `leave_out`. If that names `label_conflict`, the majority of the
# MAGIC copies stay. In a tie, one stays if the neighbours doubt the others, and otherwise none.

# COMMAND ----------

labels, method = dbutils.widgets.get("labels"), dbutils.widgets.get("method")
labelled = {"labels": labels, "method": method} if labels else {}
findings = index.audit(**labelled)

reasons = findings.to_pandas().rename(columns={"finding": "reason"})
doubted = set(reasons["path"][reasons["reason"] == "label_doubtful"])
is_outvoted = (reasons["score"] > 0.5) & ~reasons["copy_of"].isin(doubted)
reasons = reasons[(reasons["reason"] != "label_conflict") | is_outvoted]
reasons = reasons.loc[reasons["reason"].isin(unseen), ["path", "reason", "detail"]]
findings

# COMMAND ----------

# MAGIC %md
# MAGIC To decide for yourself, name a `page` on a volume. The notebook then writes that, and no
# MAGIC table. Download it, review it, and run again with its CSV as `decisions`. On the page a
# MAGIC finding leaves its file in until you say otherwise, and that then holds here too.

# COMMAND ----------

page, decisions = dbutils.widgets.get("page"), dbutils.widgets.get("decisions")
prefer = dbutils.widgets.get("prefer") or ()


def spare(groups, column):
    rows = groups.to_pandas()
    rows = rows[~rows[column].astype(bool) & rows["kept_for"].isna()]
    detail = [f"a copy of {row.copy_of}: {row.differences}" for row in rows.itertuples()]
    return rows[["path"]].assign(reason="duplicate", detail=detail)


rescued = set()
if page or decisions:
    groups = index.duplicates(prefer=prefer, **labelled)
if page:
    Path(page).write_text(findings.with_groups(groups).to_html(), "utf-8")
if decisions:
    decided = pd.read_csv(decisions, dtype={"path": str, "keep": bool}, keep_default_na=False)
    # The page puts a quote before a path that a spreadsheet would take for a formula.
    decided["path"] = decided["path"].str.replace(r"^'(?=[=+\-@\t\r])", "", regex=True)
    wanted, unwanted = (set(decided["path"][decided["keep"] == keep]) for keep in (True, False))
    proved = spare(groups, "keep")
    rescued = wanted & set(proved["path"])
    reasons = pd.concat(
        [reasons[~reasons["path"].isin(wanted)], proved[proved["path"].isin(unwanted)]]
    )
    others = pd.DataFrame({"path": sorted(unwanted - set(reasons["path"]))}, dtype=object)
    reasons = pd.concat([reasons, others.assign(reason="review", detail="left out in the review")])

# COMMAND ----------

# MAGIC %md
# MAGIC Next come the duplicates among the rest, so that no file is replaced by an excluded one.
# MAGIC The rule `keep` leaves out only what is proved to add nothing. `best` also leaves out crops
# MAGIC and captions, as suits a training set, but no file that is kept for its companions or label.

# COMMAND ----------


def as_frame(rows):
    return spark.createDataFrame(
        rows.to_numpy().tolist(), "path string, reason string, detail string"
    )


if decisions or not page:
    paths = index.images().select("path")
    sound = paths.join(as_frame(reasons), "path", "left_anti")
    groups = index.duplicates(where=sound, prefer=prefer, **labelled)
    repeats = spare(groups, rule)
    left_out = as_frame(pd.concat([reasons, repeats[~repeats["path"].isin(rescued)]]))
    kept = paths.join(left_out, "path", "left_anti")
    kept.write.format("delta").saveAsTable(output)
    left_out.write.format("delta").saveAsTable(f"{output}_left_out")
    print(f"Kept {kept.count()} images, and left out {left_out.select('path').distinct().count()}")
    display(left_out.groupBy("reason").count().orderBy("reason"))
groups
