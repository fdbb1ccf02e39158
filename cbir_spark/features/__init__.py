"""Compute the feature sets. Each has one module, and the registry lists them."""
