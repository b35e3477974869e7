"""The inner loop of learn2learn, which the other engines are checked against."""

import importlib.util
import sys
import warnings
from functools import cache
from typing import Any

import torch
from torch import nn

from timl_dist.engines.descent import Loss
from timl_dist.errors import InputError
from timl_dist.learners.config import LearnerConfig
from timl_dist.learners.learner import Weights


@cache
def import_maml() -> Any:
    """learn2learn's MAML class. The package's own `__init__` is skipped, because it needs gym and torchvision."""
    if "learn2learn" not in sys.modules:
        spec = importlib.util.find_spec("learn2learn")
        if spec is None:
            raise InputError("train.engine 'learn2learn' needs that package. Run infra/install-learn2learn.sh.")
        sys.modules["learn2learn"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("learn2learn.algorithms.maml").MAML


def learn2learn_descent(config: LearnerConfig, steps: int, loss: Loss, weights: Weights) -> Weights:
    differentiable = torch.is_grad_enabled()
    holder = nn.Module()  # learn2learn adapts a module's parameters, whatever the module computes
    for index, weight in enumerate(weights.values()):
        holder._parameters[str(index)] = weight if differentiable else weight.detach().requires_grad_()  # type: ignore[assignment]

    def current() -> Weights:
        return dict(zip(weights, task.module.parameters(), strict=True))

    with torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The .grad attribute")
        first_order = config.order == 1 or not differentiable
        task = import_maml()(holder, config.inner_lr, first_order, allow_unused=True).clone()
        for _ in range(steps):
            task.adapt(loss(current()))
    return current()
