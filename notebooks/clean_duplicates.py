# Databricks notebook source
# MAGIC %md
# MAGIC # Cleaning duplicates
# MAGIC Group the copies in an index, look at them, and make a table of the images worth keeping.
# MAGIC No file is deleted.

# COMMAND ----------

# MAGIC %pip install ..

# COMMAND ----------

dbutils.widgets.text("index", "main.photos.index", "Index table")
dbutils.widgets.text("output", "main.photos.deduplicated", "New table of paths to keep")

# COMMAND ----------

from cbir_spark import ImageIndex

index = ImageIndex(spark, dbutils.widgets.get("index"))
groups = index.duplicates()
groups

# COMMAND ----------

# MAGIC %md
# MAGIC Keep each group's keeper, and every image that is in no group.

# COMMAND ----------

spare = groups.to_spark().where("NOT keep")
kept = index.images().select("path").join(spare, "path", "left_anti")
kept.write.format("delta").saveAsTable(dbutils.widgets.get("output"))
print(f"Kept {kept.count()} images, and left out {spare.count()}")

# COMMAND ----------

# MAGIC %md
# MAGIC Blank frames, scans and stray screenshots tend to be the images least like the rest.

# COMMAND ----------

index.outliers(top=12)
