"""Files and the stored form of the index, without Spark."""
