"""Running this checkout, or the last release, in processes whose use is watched."""

import compileall
import json
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from figures import print_table

OURS = Path(__file__).resolve().parents[1]
RELEASE = "bc2098a"
KINDS = ("Driver", "JVM", "Workers")


def timed(function, repeats=1):
    """The median, in seconds."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def shown(seconds):
    return f"{seconds:.1f} s" if seconds >= 3 else f"{seconds * 1000:.1f} ms"


def ratio(work, ours, theirs):
    print_table(
        ["Work", "Ours", "Against", "Ratio"],
        [[work, shown(ours), shown(theirs), f"{ours / theirs:.3f}"]],
    )


def released(scratch):
    """Return a folder that holds the last release, to be given as a `root`."""
    if not (folder := scratch / RELEASE).exists():
        packed = subprocess.run(
            ["git", "archive", RELEASE], cwd=OURS, capture_output=True, check=True
        )
        folder.mkdir()
        subprocess.run(["tar", "-x"], input=packed.stdout, cwd=folder, check=True)
    return folder


def compiled(root, image):
    """Have Python and Numba compile, as they do once for an installation."""
    compileall.compile_dir(root / "cbir_spark", quiet=1)
    python(
        "-c", "import sys, cbir_spark as c; repr(c.explain(*sys.argv[1:] * 2))", image, root=root
    )


class Usage:
    """Of a process and its descendants, within a `with`. Memory is in GB."""

    def __init__(self, process=None, cap=None):
        """A worker that has ever passed the `cap` is killed."""
        self.worker = self.total = self.killed = 0
        self._cap = cap
        self._root, self._ended = process or psutil.Process(), threading.Event()
        self._kinds, self._seconds = {}, {}

    def __enter__(self):
        self.seconds = time.perf_counter()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self.seconds
        self._ended.set()

    def split(self):
        """The seconds that each of KINDS took, averaged over the cores, and those left idle."""
        used = Counter()
        for process, seconds in self._seconds.items():
            used[self._kinds[process]] += seconds / os.cpu_count()
        return [*(used[kind] for kind in KINDS), self.seconds - used.total()]

    def _watch(self):
        while not self._ended.wait(0.02 if self._cap else 0.5):
            with suppress(psutil.Error, OSError):
                sizes = {one: self._look(one) for one in (self._root, *self._root.children(True))}
                workers = [size for one, size in sizes.items() if self._kinds[one] == "Workers"]
                self.worker = max([self.worker, *workers])
                self.total = max(self.total, sum(sizes.values()))

    def _look(self, process):
        kind = "JVM" if process.name() == "java" else "Workers"
        self._kinds[process] = "Driver" if process == self._root else kind
        self._seconds[process] = sum(process.cpu_times()[:2])
        if self._cap and self._kinds[process] == "Workers":
            # The kernel's own high-water mark misses nothing between two looks.
            marks = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            self.worker = max([self.worker, *(int(mark) * 1024 / 1e9 for mark in marks)])
            if any(int(mark) * 1024 / 1e9 > self._cap for mark in marks):
                process.kill()
                self.killed += 1
        return process.memory_info().rss / 1e9


def python(*arguments, cap=None, check=True, root=OURS):
    """Its Usage, with its `output`."""
    job = psutil.Popen(
        [sys.executable, "-P", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(root)},
        cwd=root,
        stdout=subprocess.PIPE,
        text=True,
    )
    with Usage(job, cap) as usage:
        usage.output = job.communicate()[0]
    assert job.returncode == 0 or not check
    return usage


def command(*arguments, **options):
    return python("-m", "cbir_spark", *arguments, **options)


def session(engine, location, steps, root=OURS):
    """For each step of session.py, the seconds of each of its calls. Also the Usage."""
    script = Path(__file__).with_name("session.py")
    usage = python(script, engine, location, json.dumps(steps, default=str), root=root)
    return json.loads(usage.output), usage
