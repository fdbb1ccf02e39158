import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import pandas as pd
import pytest
import threadpoolctl

from cbir_spark.silence import no_warnings


def state():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return list(warnings.filters), cv2.getNumThreads(), pools


def test_one_searcher_from_eight_threads_leaves_the_process_as_it_was(searcher, collection):
    def search(number):
        hits = searcher.search(collection / "queries/cat.jpg", copies=bool(number % 2))
        return hits.to_pandas()

    wanted = [search(0), search(1)]
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(8) as pool:
        before = state()
        for found, alone in zip(pool.map(search, range(48)), wanted * 24, strict=True):
            pd.testing.assert_frame_equal(found, alone, rtol=1e-6)
        assert state() == before


def test_only_the_thread_that_decodes_loses_its_warnings():
    with pytest.warns() as given, no_warnings():
        warnings.warn("ours", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=["theirs"])
        other.start()
        other.join()
    assert [str(one.message) for one in given] == ["theirs"]
