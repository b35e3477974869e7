"""Independent jobs as Ray tasks."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import ray

from timl_dist.distributed.calls import result
from timl_dist.distributed.cluster import ray_cluster
from timl_dist.errors import RunError

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_ray(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int | None,
    address: str | None,
    environment: Mapping[str, str],
) -> Iterator[Result]:
    """Yields results as they come, with `workers` jobs at once, or one a CPU. Ray reruns a job whose process dies."""
    with ray_cluster(address, workers or 1):
        task: Any = ray.remote(num_cpus=1)(_call)
        shared = ray.put(function)
        calls = (task.remote(shared, item, environment) for item in items)
        running = list(islice(calls, workers or max(1, int(ray.cluster_resources().get("CPU", 1)))))
        while running:
            finished, running = ray.wait(running)
            try:
                yield result(finished[0])
            except ray.exceptions.WorkerCrashedError:
                raise RunError(
                    "A job's process kept dying. It may need more memory. The same command resumes."
                ) from None
            running += islice(calls, 1)


def _call(function: Callable[[Item], Result], item: Item, variables: Mapping[str, str]) -> Result:
    os.environ.update(variables)
    return function(item)
