"""Measure the quality of rankings, test differences for significance, and tune the weights."""
