"""Curate a data set: the audit, duplicate groups, leaks, splits, decisions and export."""
