"""Everything that runs on Spark. pyspark itself is imported late, so the package loads without it."""
