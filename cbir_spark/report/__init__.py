"""Galleries, explanations and plots."""
