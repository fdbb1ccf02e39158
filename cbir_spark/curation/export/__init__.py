"""Exporting a clean data set: choosing its images, naming their files, and writing those."""
