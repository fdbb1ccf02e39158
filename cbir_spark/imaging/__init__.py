"""Bytes to working image to regions to statistics."""
