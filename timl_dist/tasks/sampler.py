"""Chooses each step's tasks, as a pure function of the seed, the step and the live tasks."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from timl_dist.data.frames import Rows


class Stream(IntEnum):
    """Keeps the random numbers of different purposes apart."""

    TASKS = 0
    EPISODES = 1
    VALIDATION = 2


def generator(seed: int, stream: Stream, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *key)))


class Shard(NamedTuple):
    """A worker draws the rows of these tasks' episodes itself, from the seed, the step and the shard's number."""

    step: int
    number: int
    tasks: Rows


class Sampler:
    """Cuts the live tasks, in store order, into runs of equal weight, and draws one task from each by weight.

    There is a run for each episode, and a shard takes neighbouring runs, so it keeps to one part of the store.
    """

    def __init__(self, weights: NDArray[np.float64], seed: int, episodes: int, shards: int) -> None:
        self.weights, self.seed, self.episodes, self.shards = weights, seed, episodes, shards
        self._live: Rows | None = None

    def draw(self, step: int, live: Rows) -> list[Shard]:
        if live is not self._live:  # the ledger makes a new array whenever it forgets
            self._live, self._cumulative = live, np.cumsum(self.weights[live])
        within_run = generator(self.seed, Stream.TASKS, step).random(self.episodes)
        targets = (np.arange(self.episodes) + within_run) / self.episodes * self._cumulative[-1]
        tasks = live[np.searchsorted(self._cumulative[:-1], targets, side="right")]
        return [Shard(step, number, part) for number, part in enumerate(np.array_split(tasks, self.shards))]
