"""`cbir serve`: one index in the browser, and over HTTP."""
