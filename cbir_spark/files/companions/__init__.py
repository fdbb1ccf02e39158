"""Find samples. A sample is an image with its sidecars, captions, label files and masks."""
