# Databricks notebook source
# MAGIC %md
# MAGIC # Cleaning a collection
# MAGIC Index, audit, look for leaks, review, and export. No file is deleted. Labels and splits are
# MAGIC the word `folder`, or a CSV file or table with the columns `path` and `label` or `split`.

# COMMAND ----------

# In full, since serverless compute does not promise a working folder.
dbutils.widgets.text("package", "/Workspace/Shared/cbir-spark", "This repository, or its wheel")
package = dbutils.widgets.get("package")

# COMMAND ----------

# MAGIC %pip install "$package"

# COMMAND ----------

dbutils.widgets.text("source", "", "Images to index first, if any")
dbutils.widgets.text("index", "main.photos.index", "Index table")
dbutils.widgets.text("labels", "", "Labels, if any")
dbutils.widgets.text("method", "regions", "Method that checks them")
dbutils.widgets.text("splits", "", "Splits to clear of leaks, if any")
dbutils.widgets.text("split", "", "Or new splits, such as train=80,val=10,test=10")
dbutils.widgets.text("output", "main.photos.deduplicated", "New table of the images to keep")
dbutils.widgets.text("folder", "", "New folder to copy them to, if any")
dbutils.widgets.text("rule", "keep", "keep: all that add something. best: one of each group")
dbutils.widgets.text("leave_out", "", "Findings to leave out unseen, such as dark,blurred, or all")
dbutils.widgets.text("prefer", "", "Of equal files, keep those under this glob")
dbutils.widgets.text("page", "", "HTML file to review on, if any")
dbutils.widgets.text("decisions", "", "CSV file from the review, if any")

# COMMAND ----------

# MAGIC %md
# MAGIC ## Index

# COMMAND ----------

from pathlib import Path

from cbir_spark import ImageIndex

given = dbutils.widgets.get
best_only = {"keep": False, "best": True}[given("rule")]
index = ImageIndex(spark, given("index"))
if given("source"):
    index.update(given("source")).check()
# One version throughout, in case a nightly run commits meanwhile.
index = ImageIndex(spark, given("index"), version=index.version)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Audit
# MAGIC A finding needs review, so it leaves an image out only if `leave_out` names it.

# COMMAND ----------

labelled = {"labels": given("labels"), "method": given("method")} if given("labels") else {}
findings = index.audit(**labelled)
findings

# COMMAND ----------

# MAGIC %md
# MAGIC ## Leaks
# MAGIC With `splits`, the export leaves out the training side of each of these pairs.

# COMMAND ----------

splits = given("splits") or None
splits and index.leaks(splits=splits)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Review
# MAGIC To decide for yourself, name a `page` on a volume. The notebook then writes that, and no
# MAGIC table. Download it, review it, and run again with its CSV as `decisions`.

# COMMAND ----------

prefer, decisions = given("prefer") or (), given("decisions") or None
groups = index.duplicates(prefer=prefer, **labelled)
if given("page"):
    Path(given("page")).write_text(findings.with_groups(groups).to_html(), "utf-8")
groups

# COMMAND ----------

# MAGIC %md
# MAGIC ## Export
# MAGIC The rule `keep` leaves out only what is proved to add nothing. `best` also leaves out crops
# MAGIC and captions, as suits a training set. A second table says why each image was left out.

# COMMAND ----------

options = {
    "decisions": decisions,
    "splits": splits,
    "without_leaks": bool(splits),
    "split": given("split") or None,
    "best_only": best_only,
    "leave_out": given("leave_out"),
    "prefer": prefer,
    **labelled,
}
if decisions or not given("page"):
    done = index.export(given("output"), as_="manifest", **options)
    left_out = done.to_spark().where("reason IS NOT NULL").select("path", "reason", "detail")
    left_out.write.format("delta").saveAsTable(f"{given('output')}_left_out")
    print(done.summary)
    if given("folder"):
        print(index.export(given("folder"), **options).summary)
