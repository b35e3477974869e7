"""A pool of Ray actors, each of which reads its own shards from the store. What one loses, others redo."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import ray

from timl_dist.data.frames import Values
from timl_dist.distributed.calls import SILENT, Fault, outcomes
from timl_dist.distributed.cluster import ray_cluster, require_room
from timl_dist.distributed.crew import Crew, Member
from timl_dist.errors import RunError
from timl_dist.tasks.sampler import Shard
from timl_dist.training.config import Config
from timl_dist.training.events import Notice, OnEvent
from timl_dist.training.plan import Plan
from timl_dist.training.worker import Metrics, Reports, Worker

MAX_ATTEMPTS = 10
TIMES_USUAL = 10
TEAM = 8
BLAMELESS = Fault("lost the first of its team")


class RayPool:
    def __init__(self, crew: Crew) -> None:
        self.crew = crew
        self.make_worker: Callable[[Plan], Any] = Worker
        self.shards_by_node: Counter[str] = Counter()

    def load(self, plan: Plan) -> None:
        shared, train = ray.put(plan), plan.config.train
        trial = Shard(0, 0, np.zeros(math.ceil(train.episodes_per_step / train.shards), np.intp))
        self.crew.load(lambda actor: actor.load.remote(self.make_worker, shared, trial))
        self._usual_s = dict.fromkeys(["run", "validate"], self.crew.shard_s)
        """For one shard, or one block."""

    def run(self, params: Values, shards: Sequence[Shard], upcoming: Sequence[Shard]) -> Reports:
        pairs = zip(shards, upcoming, strict=True)  # as plain lists, which Ray packs fastest
        return self._spread("run", params, [[a.step, a.number, a.tasks.tolist(), b.tasks.tolist()] for a, b in pairs])

    def validate(self, params: Values, blocks: Sequence[int]) -> dict[int, Metrics]:
        return self._spread("validate", params, list(blocks))

    def _spread(self, kind: str, params: Values, work: list[Any]) -> dict[Any, Any]:
        """While the crew stays the same, each member gets the same stretch of the work, so its cache stays warm."""
        shared, done, patience = ray.put(params), dict[Any, Any](), 1
        for _ in range(MAX_ATTEMPTS):
            members, started_s = self.crew.ready()[: len(work)], time.monotonic()
            cuts = pairwise(len(work) * n // len(members) for n in range(len(members) + 1))
            stretches = {member: work[start:stop] for member, (start, stop) in zip(members, cuts, strict=True)}
            longest = math.ceil(len(work) / len(members))
            deadline_s = patience * max(self.crew.deadline_s, TIMES_USUAL * longest * self._usual_s[kind])
            results, faults = _attempt(kind, shared, stretches, deadline_s)
            done |= results
            for member in members:
                if faults.get(member, BLAMELESS) is not BLAMELESS:
                    self.crew.replace(member, last_fault := faults[member])
                elif member not in faults and kind == "run" and member.node:
                    self.shards_by_node[member.node[0]] += len(stretches[member])
            if not faults:
                self._usual_s[kind] = (time.monotonic() - started_s) / longest
                return done
            work = [item for member in members if member in faults for item in stretches[member]]
            if all(faults.get(member) in (SILENT, BLAMELESS) for member in members):  # the work may just be slow
                patience *= 2
        raise RunError(
            f"The same work was lost {MAX_ATTEMPTS} times in a row. The last worker {last_fault}. "
            "The same command resumes from the last checkpoint."
        )


def _attempt(
    kind: str, params: Any, stretches: dict[Member, list[Any]], deadline_s: float
) -> tuple[dict[Any, Any], dict[Member, Fault]]:
    """The results, and the fault of each member that gave none.

    A large crew works in teams, each on one node. The first of a team passes the work on and adds up the gradients,
    so the coordinator makes one call for the team, and one gradient crosses the network.
    """
    in_teams, calls = len(stretches) > TEAM, []
    teams = list(_teams(stretches)) if in_teams else [[member] for member in stretches]
    for leader, *others in teams:
        if others and others != leader.leads:
            leader.actor.lead.remote([other.actor for other in others])
            leader.leads = others
        calls.append(leader.actor.work.remote(kind, params, [stretches[one] for one in (leader, *others)], deadline_s))
    results: dict[Any, Any] = {}
    faults: dict[Member, Fault] = {}
    for team, answer in zip(teams, outcomes(calls, deadline_s * (1.5 if in_teams else 1)), strict=True):
        if isinstance(answer, Fault):
            faults |= dict.fromkeys(team, BLAMELESS) | {team[0]: answer}
        else:
            results |= answer[0]
            faults |= {member: fault for member, fault in zip(team, answer[1], strict=True) if fault}
    return results, faults


def _teams(members: Iterable[Member]) -> Iterator[list[Member]]:
    for _, neighbours in groupby(members, lambda member: member.node):
        on_node = list(neighbours)
        yield from (on_node[start : start + TEAM] for start in range(0, len(on_node), TEAM))


@contextmanager
def ray_pool(workers: int, config: Config, address: str | None, notify: OnEvent) -> Iterator[RayPool]:
    with ray_cluster(address, workers * config.per_worker["CPU"]):
        require_room(workers, config.per_worker, "workers")
        crew = Crew(workers, config, notify)
        try:
            yield (pool := RayPool(crew))
        finally:
            crew.disband()
        if len(pool.shards_by_node) > 1:
            notify(Notice(f"Shards by node: {', '.join(f'{n:,} on {ip}' for ip, n in pool.shards_by_node.items())}."))
