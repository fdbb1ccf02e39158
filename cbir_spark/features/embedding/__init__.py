"""Compute the feature set `embedding`, a neural network's vector for what a picture shows."""
