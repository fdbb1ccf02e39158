"""Comparing images: one module per method, calibration, and copy confirmation."""
