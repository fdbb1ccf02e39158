"""Rank images by the retrieval methods. Each has one module, and the registry lists them."""
