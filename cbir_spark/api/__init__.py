"""ImageIndex, Searcher, explain and their results."""
