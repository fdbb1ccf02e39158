"""Spark's own daemon of Python workers, less a cost that would double the tests' time.

Before every task a worker has Python read the directory of each archive on its path again, which
for Spark's takes longer than most of our tasks do. None of them changes while a session runs.
"""

import importlib
import runpy
import zipimport

if __name__ == "__main__":
    zipimport.zipimporter.invalidate_caches = lambda self: None
    # Otherwise each new worker would import these, and a task that stops early ends its worker.
    for module in ("pandas", "pyarrow.compute", "cbir_spark.api.image_index"):
        importlib.import_module(module)
    runpy.run_module("pyspark.daemon", run_name="__main__")
