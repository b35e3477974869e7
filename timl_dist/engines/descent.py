"""The inner loop: plain SGD, on either of torch's two ways to take a gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from timl_dist.learners.config import LearnerConfig
from timl_dist.learners.learner import Weights

Loss = Callable[[Weights], Tensor]
Rate = Tensor | float


def _sgd(gradient_at: Callable[[Weights], Weights], weights: Weights, rate: Rate, order: int, steps: int) -> Weights:
    for _ in range(steps):
        with torch.set_grad_enabled(torch.is_grad_enabled() and order == 2):
            gradient = gradient_at(weights)
        weights = {name: weight - rate * gradient[name] for name, weight in weights.items()}
    return weights


def functional_descent(rate: Rate, order: int, steps: int, loss: Loss, weights: Weights) -> Weights:
    """Works under `vmap`."""
    return _sgd(torch.func.grad(loss), weights, rate, order, steps)


def autograd_descent(config: LearnerConfig, steps: int, loss: Loss, weights: Weights) -> Weights:
    """Works with any module."""

    def gradient_at(weights: Weights) -> Weights:
        differentiable = torch.is_grad_enabled()
        if not differentiable:
            weights = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        with torch.enable_grad():
            values = torch.autograd.grad(
                loss(weights), list(weights.values()), create_graph=differentiable, materialize_grads=True
            )
        return dict(zip(weights, values, strict=True))

    return _sgd(gradient_at, weights, config.inner_lr, config.order, steps)
