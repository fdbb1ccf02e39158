"""Time calls in one new session.

    session.py local|spark INDEX STEPS

STEPS is JSON: for each of the names in CALLS, a list of arguments. processes.py runs it.
"""

import json
import os
import sys
import time

from PIL import Image

from cbir_spark import ImageIndex, local_spark

CALLS = {
    "query": lambda index, query: index.search(query),
    "gallery": lambda index, query: index.search(query).to_html(),
    "copies": lambda index, query: index.search(query, copies=True),
    "batch": lambda index, queries: index.search(queries),
    "unchanged": lambda index, sources: index.update(sources),
    "changed": lambda index, sources: index.update(sources),
}


def mirror_one_in_a_hundred(corpus):
    """Spread over every table file."""
    for folder in os.scandir(corpus):
        for name in sorted(os.listdir(folder))[50::100]:
            file = os.path.join(folder, name)
            Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(file, quality=85)


def main():
    engine, location, steps = sys.argv[1:]
    spark = local_spark() if engine == "spark" else None
    index, seconds = None, {}
    for name, arguments in json.loads(steps).items():
        for argument in arguments:
            if name == "changed":
                mirror_one_in_a_hundred(argument[0])
            started = time.perf_counter()  # The first call's time includes opening the index.
            index = index or ImageIndex(spark, location)
            CALLS[name](index, argument)
            seconds.setdefault(name, []).append(time.perf_counter() - started)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
