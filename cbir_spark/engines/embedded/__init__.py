"""A local index, read and searched with no JVM."""
