"""Provide statistical tests and estimators that take and return arrays."""
