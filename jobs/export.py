"""`cbir export` for spark-submit. It takes the same arguments, and always runs on Spark."""

import sys

from cbir_spark.cli import main

if __name__ == "__main__":
    main(["export", "--engine", "spark", *sys.argv[1:]])
