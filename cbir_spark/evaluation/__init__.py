"""Measures of ranking quality, their significance, and tuning."""
