"""Galleries, the review page, explanations and plots."""
