"""A pool of Ray actors, each of which reads its own shards from the store."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import ray

from timl_dist.data.frames import Values
from timl_dist.distributed.cluster import ray_cluster, results
from timl_dist.errors import require
from timl_dist.tasks.sampler import Shard
from timl_dist.training.plan import Plan
from timl_dist.training.pool import LocalPool
from timl_dist.training.worker import Metrics, Report


class WorkerActor(LocalPool):
    def __init__(self, home: str | None) -> None:
        if home:  # a private Ray starts in an empty home, but credentials for the store are in the user's
            os.environ["HOME"] = home


class RayPool:
    def __init__(self, actors: Sequence[Any]) -> None:
        self.actors = actors

    def load(self, plan: Plan) -> None:
        shared = ray.put(plan)
        results([actor.load.remote(shared) for actor in self.actors])

    def run(self, params: Values, shards: Sequence[Shard]) -> list[Report]:
        return self._spread("run", params, shards)

    def validate(self, params: Values, blocks: Sequence[int]) -> list[Metrics]:
        return self._spread("validate", params, blocks)

    def _spread(self, method: str, params: Values, work: Sequence[Any]) -> list[Any]:
        """Each actor gets the same stretch of the work every time, so that its cache stays warm."""
        shared, stretches = ray.put(params), np.array_split(np.arange(len(work)), len(self.actors))
        calls = [
            getattr(actor, method).remote(shared, [work[index] for index in stretch])
            for actor, stretch in zip(self.actors, stretches, strict=True)
        ]
        return [item for result in results(calls) for item in result]


@contextmanager
def ray_pool(workers: int, threads: int, address: str | None) -> Iterator[RayPool]:
    with ray_cluster(address, workers * threads) as is_private:
        cpus = ray.cluster_resources().get("CPU", 0)
        require(workers * threads <= cpus, f"The workers need {workers * threads} CPUs, but the cluster has {cpus:g}.")
        actor = ray.remote(num_cpus=threads)(WorkerActor)
        actors: list[Any] = [actor.remote(str(Path.home()) if is_private else None) for _ in range(workers)]
        try:
            yield RayPool(actors)
        finally:
            for handle in actors:
                ray.kill(handle)
