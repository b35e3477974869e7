"""Independent jobs as Ray tasks."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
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
    workers: int,
    address: str | None,
    environment: Mapping[str, str],
) -> Iterator[Result]:
    """Yields results as they come, with `workers` jobs at once. Ray runs a job again if its process dies."""
    with ray_cluster(address, workers) as is_private:
        variables = {**environment, **({"HOME": str(Path.home())} if is_private else {})}
        task: Any = ray.remote(num_cpus=1)(_call)
        calls = (task.remote(function, item, variables) for item in items)
        running = list(islice(calls, workers))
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
