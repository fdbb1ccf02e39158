"""Everything that runs on Spark. It imports pyspark late, so the package loads without it."""
