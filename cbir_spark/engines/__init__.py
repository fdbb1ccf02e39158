"""One interface to a table and to workers, with Spark and an embedded engine behind it."""
