"""A whole block at once, with `torch.func`, and compiled where the run is long enough to gain."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.func import grad, vmap

from timl_dist.engines.descent import functional_descent
from timl_dist.learners.episode import Batch, Episode
from timl_dist.learners.learner import Learner
from timl_dist.models.compiler import compiled
from timl_dist.models.precision import Precision, computing_in


class BatchedEngine:
    def __init__(self, learner: Learner, compile: bool, precision: Precision = "float32") -> None:
        self.learner = learner
        self._differentiate = _compiled_for(learner, precision) if compile else partial(_gradient, learner, precision)

    def meta_gradient(self, flat: Tensor, block: Episode) -> tuple[Tensor, Tensor, Tensor]:
        rate, given = flat.new_tensor(self.learner.config.inner_lr), (*block[:2], *block.support, *block.query)
        gradient, losses, outputs = self._differentiate(flat, rate, *given)
        return gradient, losses, outputs

    @torch.no_grad()
    def outputs(self, flat: Tensor, block: Episode, steps: int) -> Tensor:
        return _each(self.learner.query_outputs, self.learner, flat, self.learner.config.inner_lr, steps)(block).task


_compiled: dict[str, Callable[..., Any]] = {}


def _compiled_for(learner: Learner, precision: Precision) -> Callable[..., Any]:
    """Rates and dropout masks are inputs, so runs that differ only in those share their compiled code."""
    blueprint = learner.blueprint
    model = replace(blueprint.model, dropout=0, encoder_dropout=0)
    key = repr(replace(blueprint, model=model, learner=replace(blueprint.learner, inner_lr=0, adapt_steps=0)))
    return _compiled.setdefault(precision + key, compiled(partial(_gradient, learner, precision)))


def _gradient(learner: Learner, precision: Precision, flat: Tensor, rate: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
    block = Episode(given[0], given[1], Batch(*given[2:7]), Batch(*given[7:]))

    def total_loss(flat: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        losses, outputs = _each(learner.query_loss, learner, flat, rate, learner.config.inner_steps)(block)
        return losses.sum(), (losses, outputs)

    with computing_in(precision):
        gradient, (losses, outputs) = grad(total_loss, has_aux=True)(flat)
    return gradient, losses, outputs


def _each(
    on_episode: Callable[..., Any], learner: Learner, flat: Tensor, rate: Tensor | float, steps: int
) -> Callable[[Episode], Any]:
    descend = partial(functional_descent, rate, learner.config.order, steps)
    # A user's module may have its own dropout.
    return vmap(partial(on_episode, learner.unflatten(flat), descend=descend), randomness="different")
