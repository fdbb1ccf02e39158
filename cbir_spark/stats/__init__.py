"""Statistical tests and estimators: arrays in, arrays out."""
