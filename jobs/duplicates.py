"""`cbir duplicates` for spark-submit. It takes the same arguments."""

import sys

from cbir_spark.cli import main

if __name__ == "__main__":
    main(["duplicates", *sys.argv[1:]])
