"""Images inside tar, zip, Parquet and Arrow files, read where they lie."""
