# Databricks notebook source
# MAGIC %md
# MAGIC # Checking new listings
# MAGIC Which new listings reuse a photo from the catalogue, even cropped, covered or in a collage?
# MAGIC The listings are a table with a column `path`, which names each one's image.

# COMMAND ----------

# In full, since serverless compute does not promise a working folder.
dbutils.widgets.text("package", "/Workspace/Shared/cbir-spark", "This repository, or its wheel")
package = dbutils.widgets.get("package")

# COMMAND ----------

# MAGIC %pip install "$package"

# COMMAND ----------

dbutils.widgets.text("catalogue", "/Volumes/main/shop/catalogue", "The catalogue's images")
dbutils.widgets.text("index", "main.shop.catalogue_index", "Its index table")
dbutils.widgets.text("listings", "main.shop.new_listings", "Table of up to 20,000 listings")
dbutils.widgets.text("output", "main.shop.reused_photos", "New table of matches")

# COMMAND ----------

# MAGIC %md
# MAGIC The first run extracts the catalogue's keypoints. Later ones read only what has changed.

# COMMAND ----------

from cbir_spark import ImageIndex

index = ImageIndex(spark, dbutils.widgets.get("index"))
index.update(dbutils.widgets.get("catalogue"), features="keypoints").check()

# COMMAND ----------

# MAGIC %md
# MAGIC All listings share the scans. About one in a thousand gets a match by chance, however large
# MAGIC the catalogue. The outlines show what the two pictures share.

# COMMAND ----------

listings = spark.table(dbutils.widgets.get("listings"))
matches = index.search(listings.select("path").distinct(), parts=True, top=5)
matches.save(dbutils.widgets.get("output"))
matches  # If it says that there is more, matches.page(2) shows it.

# COMMAND ----------

# MAGIC %md
# MAGIC This shows each listing's best match. Its own columns join if it spells its path as the
# MAGIC index does:
# MAGIC `s3://` and `/Volumes`, not `s3a://` or `dbfs:/Volumes`.

# COMMAND ----------

best = (
    matches.to_spark()
    .where("rank = 1")
    .selectExpr("query AS path", "path AS catalogue_path", "relation", "p_value")
)
display(best.join(listings, "path", "left").orderBy("p_value"))
