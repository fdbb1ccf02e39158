"""`cbir serve` at full size: its first screen, its searches, and a load while the index changes.

    python benchmarks/server.py DATA CORPUS SCRATCH [--only PART...] [--minutes 10]

It uses the table that scale.py left in SCRATCH, and `load` rewrites some of CORPUS. It needs
Chromium, and the extra `test`. Run it with nothing else.
"""

import argparse
import io
import random
import shutil
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import psutil
from figures import print_table
from PIL import Image
from playwright.sync_api import sync_playwright
from processes import OURS, command, ratio, timed

from cbir_spark import Searcher

sys.path.append(str(OURS / "tests"))
from serving import serving

PARTS, CLIENTS = ("screen", "search", "load"), 8
ON_SCREEN = """() => {
    const isShown = (one) => one.getBoundingClientRect().top < innerHeight;
    const figures = [...document.querySelectorAll(".grid figure")].filter(isShown);
    return figures.length && figures.every((one) => one.querySelector("img")?.complete);
}"""
JUMP = """async () => {
    scrollTo(0, 3e6);
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
}"""
# It scrolls three screens a second, and gives the milliseconds between frames.
SCROLL = """async () => {
    const times = [];
    for (let frame = 0; frame < 300; frame++) {
        times.push(await new Promise(requestAnimationFrame));
        scrollBy(0, innerHeight / 20);
    }
    return times.slice(1).map((time, at) => time - times[at]);
}"""


class Benchmark:
    def __init__(self, args, server, location):
        self.args, self.server, self.location = args, server, location
        self.queries = [file.read_bytes() for file in datasets.files(args.data / "corel1k")[::10]]

    def screen(self):
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 900})

            def drawn(action):
                return timed(lambda: (action(), page.wait_for_function(ON_SCREEN)))

            first = drawn(lambda: page.goto(self.server.link))
            time.sleep(10)  # The server is still loading what searches need.
            again = drawn(page.reload)
            jump = drawn(lambda: page.evaluate(JUMP))
            frames = np.quantile(page.evaluate(SCROLL), [0.5, 0.99])
        heads = ["First screen, s", "A reload", "A far jump", "Frame, median ms", "99th percentile"]
        print_table(heads, [[first, again, jump, *frames]])

    def search(self):
        searcher, server = Searcher(self.location), self.server
        laps = [
            (timed(lambda one=one: server.search(one)), timed(lambda one=one: searcher.search(one)))
            for one in self.queries
        ]
        ratio("A search over HTTP, against Python", *np.median(laps[1:], axis=0))

        def through(clients):
            with ThreadPoolExecutor(clients) as pool:
                started = time.perf_counter()
                rows = list(pool.map(lambda one: server.search(one).json["rows"], self.queries * 2))
            return rows, len(rows) / (time.perf_counter() - started)

        (alone, one), (together, many) = through(1), through(CLIENTS)
        print_table(
            ["Searches a second", f"With {CLIENTS} clients", "Same rows"],
            [[one, many, alone == together]],
        )

    def load(self):
        """Two clients search, scroll and enlarge. Each round changes 100 files, and vacuums."""
        server, files = self.server, datasets.files(self.args.corpus)
        changing, steady, is_done = files[::2], files[1::2], threading.Event()
        started, answers, memory = time.monotonic(), [], []

        def client(seed):
            rng = random.Random(seed)
            requests = [
                lambda: server.search(rng.choice(self.queries)),
                lambda: server.search(path=rng.choice(steady)),
                lambda: server.ask("/page/tiles", offset=rng.randrange(len(files))),
                lambda: server.ask("/api/image", path=rng.choice(steady), side=1000),
            ]
            while not is_done.is_set():
                began, answer = time.monotonic(), rng.choice(requests)()
                answers.append((answer.status, time.monotonic() - began))
                memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e9)

        with ThreadPoolExecutor(2) as pool:
            clients, rounds = pool.map(client, range(2)), 0
            while time.monotonic() - started < 60 * self.args.minutes:
                first = random.Random(rounds).randrange(len(changing) - 100)
                for file in changing[first : first + 100]:
                    Image.open(file).rotate(180).save(content := io.BytesIO(), "JPEG")
                    file.write_bytes(content.getvalue())
                command("index", self.args.corpus, "--index", self.location, "--retain-days", 0)
                rounds += 1
            is_done.set()
            list(clients)
        statuses, seconds = zip(*answers, strict=True)
        facts = [rounds, dict(Counter(statuses)), *np.quantile(seconds, [0.5, 0.99, 1])]
        print_table(["Rounds", "Statuses", "Median s", "99th percentile", "Longest"], [facts])
        fifths = np.array_split(memory, 5)
        rows = [
            [name, *map(measure, fifths)]
            for name, measure in (("Median", np.median), ("Peak", max))
        ]
        print_table(["GB, in each fifth of the time", *"12345"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpus", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    location, began = args.scratch / "local", time.perf_counter()
    with serving(location, args.scratch) as server:
        print(f"The link came after {time.perf_counter() - began:.1f} s")
        benchmark = Benchmark(args, server, location)
        for part in args.only:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
