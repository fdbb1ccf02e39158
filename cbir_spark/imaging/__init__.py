"""Decode bytes to an upright sRGB picture."""
