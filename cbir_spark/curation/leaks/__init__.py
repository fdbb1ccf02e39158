"""Leaks: the same picture in two splits of a data set."""
