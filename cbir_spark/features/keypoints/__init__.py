"""Detect, describe, quantise and store the feature set `keypoints`."""
