"""Runs an import's jobs on Dask, a few at a time, so that memory stays bounded."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import dask
import pyarrow as pa
from dask.delayed import Delayed

MAX_THREADS = 4
Result = TypeVar("Result")


def run_jobs(jobs: Iterable[Callable[[], Result]], scheduler: Any) -> Iterator[Result]:
    """Yields their results in order. Making the next jobs, which may read a file, goes on while the last ones run."""
    jobs, width = iter(jobs), dask.config.get("num_workers", None) or min(MAX_THREADS, os.cpu_count() or 1)

    def next_window() -> list[Delayed]:
        return [dask.delayed(job, pure=False, traverse=False)() for job in islice(jobs, width)]

    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(next_window)
        while window := coming.result():
            coming = maker.submit(next_window)
            yield from dask.compute(*window, scheduler=scheduler, num_workers=width)
    pa.default_memory_pool().release_unused()  # the next stage's threads could not reuse it
