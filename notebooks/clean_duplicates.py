# Databricks notebook source
# MAGIC %md
# MAGIC # Cleaning a collection
# MAGIC From a labelled index to a table of the images worth keeping, and another with the reason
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
# One version throughout, in case a nightly run commits meanwhile.
location = dbutils.widgets.get("index")
index = ImageIndex(spark, location, version=ImageIndex(spark, location).version)

# COMMAND ----------

# MAGIC %md
# MAGIC First the audit. Where copies differ in their label, those in the majority stay.

# COMMAND ----------

labels = dbutils.widgets.get("labels")
findings = (
    index.audit(labels=labels, method=dbutils.widgets.get("method")) if labels else index.audit()
)
faults = findings.to_spark().where("finding != 'label_conflict' OR score > 0.5")
reasons = faults.selectExpr("path", "finding AS reason", "detail")
findings

# COMMAND ----------

# MAGIC %md
# MAGIC Then the duplicates among the rest, so that no file gives way to one that is left out.
# MAGIC `keep` is false only for a file that is proved to add nothing. Crops and captions are kept,
# MAGIC unless the rule is `best`, as suits a training set.

# COMMAND ----------

paths = index.images().select("path")
sound = paths.join(faults, "path", "left_anti")
groups = index.duplicates(where=sound, prefer=dbutils.widgets.get("prefer") or ())
spare = groups.to_spark().where(f"NOT {rule}")
detail = "concat('a copy of ', copy_of, ': ', differences) AS detail"
reasons = reasons.union(spare.selectExpr("path", "'duplicate' AS reason", detail))
groups

# COMMAND ----------

# MAGIC %md
# MAGIC To decide for yourself, name a `page` on a volume, download it, and export its CSV. There a
# MAGIC finding leaves its file in until you say otherwise. Then run again with the CSV as
# MAGIC `decisions`, which has the last word on every file that it names. The tables wait for it.

# COMMAND ----------

if page := dbutils.widgets.get("page"):
    Path(page).write_text(findings.with_groups(groups).to_html(), "utf-8")

if decisions := dbutils.widgets.get("decisions"):
    rows = pd.read_csv(decisions, dtype={"path": str, "keep": bool}, keep_default_na=False)
    rows["path"] = rows["path"].str.replace(r"^'(?=[=+\-@\t\r])", "", regex=True)  # Not formulas.
    decided = spark.createDataFrame(rows[["path", "keep"]], "path string, keep boolean")
    reasons = reasons.join(decided.where("keep"), "path", "left_anti")
    others = decided.where("NOT keep").join(reasons, "path", "left_anti")
    reasons = reasons.union(others.selectExpr("path", "'review'", "'left out by the reviewer'"))

# COMMAND ----------

kept = paths.join(reasons, "path", "left_anti")
print(f"Kept {kept.count()} images, and left out {reasons.select('path').distinct().count()}")
if decisions or not page:  # A table is never replaced, so it waits for the review.
    kept.write.format("delta").saveAsTable(output)
    reasons.write.format("delta").saveAsTable(f"{output}_left_out")
display(reasons.groupBy("reason").count().orderBy("reason"))
