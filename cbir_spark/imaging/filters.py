"""Blur and resample with small matrices, which BLAS applies faster than any sliding filter."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import cv2
import numpy as np
import threadpoolctl

from cbir_spark.arrays import Floats

_lock, _limits, _holders = threading.Lock(), ExitStack(), 0


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit OpenCV and BLAS to one thread.

    Threads only slow work on such small arrays, and change BLAS's rounding. The limits hold for the
    whole process, so the first caller sets them, and the last to leave puts them back.
    """
    global _holders
    with _lock:
        if not _holders:
            _limits.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
            if pools := _thread_pools():
                _limits.enter_context(pools.limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()


@cache
def _thread_pools() -> Any:
    """Return the controller, or None before threadpoolctl 3.

    Databricks 16.4 has an older one, but Spark limits its workers anyway.
    """
    return getattr(threadpoolctl, "ThreadpoolController", lambda: None)()


def window_sampler(size: int, cells: int, blur: float, start: float, length: float) -> Floats:
    """Return a matrix (cells, size) of Gaussian averages at even steps over a window.

    `blur` is in cells.
    """
    centres = (start + length * (np.arange(cells) + 0.5) / cells) * size
    offsets = (np.arange(size) + 0.5 - centres[:, None]) / (blur * length * size / cells)
    # What lies outside a window is missing from a crop to it, so it must not count here.
    edges = np.arange(size + 1) / size
    inside = np.diff(edges.clip(start, start + length))
    # Far tails would be denormal numbers, which slow a matrix product tenfold.
    weights = np.where(abs(offsets) < 4, np.exp(-(offsets**2) / 2), 0) * inside
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@cache
def sampler(size: int, cells: int, blur: float) -> Floats:
    return window_sampler(size, cells, blur, 0, 1)


def smooth(images: Floats, cells: int, blur: float) -> Floats:
    """Blur square images (..., size, size) and resample them to (..., cells, cells)."""
    matrix = sampler(images.shape[-1], cells, blur)
    return (matrix @ images) @ matrix.T


def halve(images: Floats) -> Floats:
    rows = images[..., ::2, :] + images[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * np.float32(0.25)


def slopes(images: Floats) -> tuple[Floats, Floats]:
    """Return the change per pixel, across and down."""
    matrix = _differences(images.shape[-1])
    return images @ matrix.T, matrix @ images


@cache
def _differences(size: int) -> Floats:
    return np.asarray(np.gradient(np.eye(size, dtype=np.float32), axis=0))
