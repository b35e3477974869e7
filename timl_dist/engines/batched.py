"""A whole block at once, with `torch.func`, and compiled where the run is long enough to gain."""

from functools import partial

import torch
from torch import Tensor
from torch.func import grad, vmap

from timl_dist.engines.descent import functional_descent
from timl_dist.learners.episode import Batch, Episode
from timl_dist.learners.learner import Learner
from timl_dist.models.compiler import compiled


class BatchedEngine:
    def __init__(self, learner: Learner, compile: bool) -> None:
        self.learner = learner
        self._differentiate = compiled(self._gradient) if compile else self._gradient

    def meta_gradient(self, flat: Tensor, block: Episode) -> tuple[Tensor, Tensor, Tensor]:
        gradient, losses, outputs = self._differentiate(flat, block.metadata, block.keep, *block.support, *block.query)
        return gradient, losses, outputs

    @torch.no_grad()
    def outputs(self, flat: Tensor, block: Episode, steps: int) -> Tensor:
        return self._run(flat, block, steps)[1]

    def _gradient(self, flat: Tensor, metadata: Tensor, keep: Tensor, *batches: Tensor) -> tuple[Tensor, ...]:
        block = Episode(metadata, keep, Batch(*batches[:4]), Batch(*batches[4:]))

        def total_loss(flat: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            losses, outputs = self._run(flat, block, self.learner.config.inner_steps)
            return losses.sum(), (losses, outputs)

        gradient, (losses, outputs) = grad(total_loss, has_aux=True)(flat)
        return gradient, losses, outputs

    def _run(self, flat: Tensor, block: Episode, steps: int) -> tuple[Tensor, Tensor]:
        descend = partial(functional_descent, self.learner.config, steps)
        query_loss = partial(self.learner.query_loss, self.learner.unflatten(flat), descend=descend)
        return vmap(query_loss, randomness="different")(block)  # a user's module may have its own dropout
