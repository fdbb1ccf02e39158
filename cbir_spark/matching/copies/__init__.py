"""Copy detection: region statistics propose candidates, and a test of structure confirms."""
