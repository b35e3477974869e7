"""A worker's process. It imports nothing heavy until it loads a plan, which has a deadline."""

import os
import time
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import ray


class WorkerActor:
    def __init__(self, home: str | None) -> None:
        if home:  # a private Ray starts in an empty home, but credentials for the store are in the user's
            os.environ["HOME"] = home

    def node(self) -> tuple[str, str]:
        """Its address, and its id."""
        return ray.util.get_node_ip_address(), ray.get_runtime_context().get_node_id()

    def load(self, make_worker: Callable[[Any], Any], plan: Any, shard: Any) -> float:
        """Tries a shard, so that no step waits for a newcomer to compile. Returns the seconds that one then takes."""
        self.worker, self.root = make_worker(plan), (0, plan.config.train.shards)
        self.worker.run(plan.initial, [shard])
        started_s = time.perf_counter()
        self.worker.run(plan.initial, [shard])
        return time.perf_counter() - started_s

    def run(self, params: Any, shards: Sequence[tuple[Any, Any]]) -> Any:
        """Each shard comes with its likely successor."""
        return self.worker.run(params, *zip(*shards, strict=True))

    def validate(self, params: Any, blocks: Sequence[int]) -> Any:
        return self.worker.validate(params, blocks)

    def add(self, *reports: dict[Any, Any]) -> Any:
        from timl_dist.training.tree import add_subtrees

        return add_subtrees(reduce(or_, reports), self.root)
