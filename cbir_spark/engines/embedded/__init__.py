"""The engine that needs no JVM: deltalake for the log, Arrow for the files, and processes."""
