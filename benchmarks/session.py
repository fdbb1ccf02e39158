"""Time calls in one new session, of this checkout or of the last release.

    session.py memory|local|spark|delta INDEX STEPS

STEPS is JSON: for each of the names in CALLS, a list of arguments. processes.py runs it. With
`delta`, the index goes by a name in the catalog, so that nothing is spared for a local folder.
"""

import json
import sys
import time

from cbir_spark import ImageIndex, Searcher
from cbir_spark.engines.spark.session import start_local


def bare_job(spark):
    """One task for each core, whose pandas UDF hands back the single row that it is given."""
    cores = spark.sparkContext.defaultParallelism
    spark.range(cores, numPartitions=cores).mapInPandas(lambda rows: rows, "id long").collect()


CALLS = {
    "query": lambda index, query: index.search(query),
    "gallery": lambda index, query: index.search(query).to_html(),
    "copies": lambda index, query: index.search(query, copies=True),
    "parts": lambda index, query: index.search(query, parts=True),
    "instances": lambda index, query: index.search(query, method="instances"),
    "batch": lambda index, queries: index.search(queries),
    "update": lambda index, sources: index.update(sources),
}


def opened(engine, spark, location):
    if engine == "delta":
        spark.sql(f"CREATE TABLE default.photos USING delta LOCATION '{location}'")
        return ImageIndex(spark, "default.photos")
    return Searcher(location) if engine == "memory" else ImageIndex(spark, location)


def main():
    engine, location, steps = sys.argv[1:]
    spark = start_local({}) if engine in ("spark", "delta") else None
    index, seconds = None, {}
    for name, arguments in json.loads(steps).items():
        for argument in arguments:
            started = time.perf_counter()  # The first call's time includes opening the index.
            if name == "bare":
                bare_job(spark)
            else:
                CALLS[name](index := index or opened(engine, spark, location), argument)
            seconds.setdefault(name, []).append(time.perf_counter() - started)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
