"""Samples: an image together with its sidecars, captions, label files and masks."""
