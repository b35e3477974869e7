"""The inner loop: plain SGD, on either of torch's two ways to take a gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from timl_dist.learners.gradient import Weights

Loss = Callable[[Weights], Tensor]


def _sgd(gradient_at: Callable[[Weights], Weights], weights: Weights, lr: float, steps: int) -> Weights:
    for _ in range(steps):
        gradient = gradient_at(weights)
        weights = {name: weight - lr * gradient[name] for name, weight in weights.items()}
    return weights


def functional_descent(loss: Loss, weights: Weights, *, lr: float, steps: int) -> Weights:
    """Works under `vmap`."""
    return _sgd(torch.func.grad(loss), weights, lr, steps)


def autograd_descent(loss: Loss, weights: Weights, *, lr: float, steps: int) -> Weights:
    """Works with any module. The result can be differentiated unless gradients are switched off."""
    differentiable = torch.is_grad_enabled()

    @torch.enable_grad()
    def gradient_at(weights: Weights) -> Weights:
        if not differentiable:
            weights = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        values = torch.autograd.grad(
            loss(weights), list(weights.values()), create_graph=differentiable, materialize_grads=True
        )
        return dict(zip(weights, values, strict=True))

    return _sgd(gradient_at, weights, lr, steps)
