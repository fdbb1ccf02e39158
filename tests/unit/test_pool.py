"""The worker processes of the engine with no JVM."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from cbir_spark import CbirError
from cbir_spark.engines import pool

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="One core needs no workers")


def test_the_pool_keeps_the_order_and_reports_a_death(monkeypatch):
    monkeypatch.setattr(pool, "SECONDS_ALONE", 0)
    found = list(pool.parallel_map(lambda item: (item, os.getpid()), range(30)))
    assert [item for item, _ in found] == list(range(30))
    assert found[0][1] == os.getpid() != found[-1][1]
    with pytest.raises(CbirError, match="A worker died"):
        list(pool.parallel_map(lambda item: item and os._exit(1), range(5)))
    assert list(pool.parallel_map(abs, range(-5, 0))) == [5, 4, 3, 2, 1]


_LONG_WORK = """
import signal, time
from cbir_spark.engines import pool
from cbir_spark.interrupts import quiet_interrupt
signal.signal(signal.SIGINT, signal.default_int_handler)  # A test runner may have it ignored.
pool.SECONDS_ALONE = 0
with quiet_interrupt():
    list(pool.parallel_map(time.sleep, [0, 100, 100]))
"""


@pytest.mark.parametrize(("kill", "sent"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_workers_end_quietly_with_their_parent(kill, sent):
    command = [sys.executable, "-c", _LONG_WORK]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        while sum("popen_loky" in " ".join(one.cmdline()) for one in job.children()) < 2:
            assert job.poll() is None
            time.sleep(0.01)
        time.sleep(0.1)  # They are still importing.
        kill(job.pid, sent)
        printed = job.communicate(timeout=60)[1]  # The workers hold the pipe too.
    assert "Traceback" not in printed
    assert sent == signal.SIGKILL or len(printed.splitlines()) == 1


def test_a_library_that_a_worker_loads_late_takes_one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    assert list(pool.in_workers(os.getenv, ["OMP_NUM_THREADS"])) == ["1"]
