"""A Dask scheduler that runs on a Ray cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dask
import ray
from ray.util.dask import ray_dask_get

from timl_dist.distributed.calls import unwrapped
from timl_dist.distributed.cluster import ray_cluster

MAX_JOBS_AT_ONCE = 16
"""This process reads what it hands to each, so more would only fill its memory."""


@contextmanager
def on_ray(address: str) -> Iterator[Callable[..., Any]]:
    """Yields what the importers take as `scheduler`. Every node must see the store's folder."""

    def schedule(*args: Any, **options: Any) -> Any:
        with unwrapped():
            return ray_dask_get(*args, **options)

    with ray_cluster(address, 1):
        cpus = int(ray.cluster_resources().get("CPU", 1))
        with dask.config.set(num_workers=max(1, min(cpus, MAX_JOBS_AT_ONCE))):
            yield schedule
