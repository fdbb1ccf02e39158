"""Findings about single images: faults of quality, and labels that look wrong."""
