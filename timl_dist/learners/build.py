"""Chooses the learner."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray

from timl_dist.learners.config import Blueprint
from timl_dist.learners.gradient import GradientLearner
from timl_dist.learners.kernel import KernelLearner
from timl_dist.learners.learner import Learner
from timl_dist.learners.prototype import PrototypeLearner

LEARNERS: dict[str, Callable[[Blueprint, int], Learner]] = {
    "gradient": GradientLearner,
    "kernel": KernelLearner,
    "prototype": PrototypeLearner,
}


def build_learner(blueprint: Blueprint, seed: int = 0, frozen: Mapping[str, NDArray[Any]] | None = None) -> Learner:
    """`frozen` restores what training never changes, which a user's factory may not make the same twice."""
    learner = LEARNERS[blueprint.learner.kind](blueprint, seed)
    if frozen is not None:
        for name, value in learner.frozen().items():
            value.copy_(torch.tensor(frozen[name]))
    return learner
