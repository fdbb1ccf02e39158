"""Images inside tar, zip and Parquet files, read where they lie."""
