"""Turns shards into gradients. A worker keeps nothing that matters, so any worker can do any shard."""

import ctypes
import platform
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from timl_dist.data.frames import Values
from timl_dist.data.store import Store
from timl_dist.engines.engine import build_engine
from timl_dist.errors import require
from timl_dist.learners.build import build_learner
from timl_dist.learners.episode import Episode
from timl_dist.learners.objectives import episode_metrics
from timl_dist.models.compiler import has_compiler
from timl_dist.tasks.sampler import Shard, Stream, generator
from timl_dist.training.episodes import Episodes, tiles
from timl_dist.training.plan import Plan
from timl_dist.training.tree import Span, add_subtrees

Metrics = NDArray[np.float64]


class Report(NamedTuple):
    gradients: dict[Span, Values]
    """Sums over episodes, for the largest whole subtrees of the worker's shards."""
    losses: Values
    metrics: Metrics
    """Like the losses, one for each episode, in the order given."""


class Worker:
    def __init__(self, plan: Plan) -> None:
        self.train, self.objective = plan.config.train, plan.spec.blueprint.objective
        require(has_compiler() or not self.train.compile, "train.compile is on, but a worker has no C++ compiler.")
        self.adapt_steps = 0 if plan.config.tasks.pooled else plan.config.learner.adapt_steps
        self.unit = target.spread if (target := plan.spec.preparation.target) else 1.0
        torch.set_num_threads(self.train.threads)
        _keep_freed_memory()
        store = Store(plan.store, self.train.cache_mb)
        require(
            store.manifest.fingerprint == plan.spec.store_fingerprint, f"A worker sees another store at {plan.store}."
        )
        self.learner = build_learner(plan.spec.blueprint, frozen=plan.frozen)
        self.engine = build_engine(self.train.engine or "batched", self.learner, bool(self.train.compile))
        self.episodes = Episodes(plan, plan.tasks, store, self.learner)
        self.validation = plan.validation and Episodes(plan, plan.validation, store, self.learner)
        self.validation_blocks, self.validation_seed = plan.validation_blocks, plan.config.validation.seed

    def run(self, params: Values, shards: Sequence[Shard]) -> Report:
        flat = torch.tensor(params)
        self.learner.train()
        gradients, losses, metrics = zip(*(self._run_shard(flat, shard) for shard in shards), strict=True)
        leaves = {(shard.number, shard.number + 1): gradient for shard, gradient in zip(shards, gradients, strict=True)}
        return Report(add_subtrees(leaves, (0, self.train.shards)), np.concatenate(losses), np.concatenate(metrics))

    def validate(self, params: Values, blocks: Sequence[int]) -> list[Metrics]:
        """The metrics of these blocks of validation episodes, which are the same every time."""
        flat, metrics = torch.tensor(params), []
        self.learner.eval()
        for number in blocks:
            assert self.validation
            rng = generator(self.validation_seed, Stream.VALIDATION, number)
            block = self.validation.draw(self.validation_blocks[number], rng, training=False)
            outputs = self.engine.outputs(flat, block, self.adapt_steps)
            metrics.append(self._metrics(outputs, block))
        return metrics

    def _run_shard(self, flat: torch.Tensor, shard: Shard) -> tuple[Values, Values, Metrics]:
        count, rng = len(shard.tasks), generator(self.train.seed, Stream.EPISODES, shard.step, shard.number)
        episodes = self.episodes.draw(shard.tasks, rng, training=True)
        blocks = tiles(episodes, self.train.block or count)
        with torch.random.fork_rng(devices=[]):  # for a user's module that draws its own random numbers
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            gradients, losses, outputs = zip(*(self.engine.meta_gradient(flat, block) for block in blocks), strict=True)
        metrics = self._metrics(torch.cat(outputs)[:count], episodes)
        metrics[episodes.support.weight.numpy().sum(1) == 0] = np.nan  # zero-shot says nothing of what was memorised
        return sum(gradients[1:], gradients[0]).numpy(), torch.cat(losses)[:count].numpy(), metrics

    def _metrics(self, outputs: torch.Tensor, block: Episode) -> Metrics:
        """In the user's units."""
        return episode_metrics(self.objective, outputs, block.query) * self.unit


def _keep_freed_memory() -> None:
    """Stops glibc from returning each step's large buffers to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
