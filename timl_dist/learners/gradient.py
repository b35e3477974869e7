"""The gradient-based learner, written for one task. TIML, MAML and the paper's ablations are settings of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from timl_dist.learners.config import Blueprint
from timl_dist.learners.episode import Batch, Episode
from timl_dist.learners.objectives import batch_loss
from timl_dist.models.backbones import build_backbone
from timl_dist.models.encoder import TaskEncoder

Weights = dict[str, Tensor]
Descend = Callable[[Callable[[Weights], Tensor], Weights], Weights]
"""An engine's inner loop: takes a loss and the weights to start from, and returns the adapted weights."""


class Params(NamedTuple):
    backbone: Weights
    encoder: Weights


class Context(NamedTuple):
    """What a task tells the backbone. It is fixed during the inner loop."""

    film: Tensor
    appended: Tensor


class Learner(nn.Module):
    """Owns the networks' structure and first values. Parameters are passed in, as one flat vector."""

    def __init__(self, blueprint: Blueprint, seed: int = 0) -> None:
        super().__init__()
        self.blueprint, self.config = blueprint, blueprint.learner
        self.appended = blueprint.metadata_width if self.config.append_metadata else 0
        inputs = replace(blueprint.inputs, features=blueprint.inputs.features + self.appended)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.backbone = build_backbone(inputs, 1, blueprint.model)
            encodes = self.config.film == "metadata" and blueprint.metadata_width > 0
            self.encoder = TaskEncoder(blueprint.metadata_width, self.backbone.modulated) if encodes else None
        self.shapes = {name: value.shape for name, value in self.named_parameters()}

    @property
    def reads_metadata(self) -> bool:
        return self.encoder is not None or self.appended > 0

    def initial(self) -> Tensor:
        return torch.cat([value.detach().flatten() for value in self.parameters()])

    def named(self, flat: Tensor) -> Weights:
        pieces = flat.split([shape.numel() for shape in self.shapes.values()])
        return {name: piece.view(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)}

    def unflatten(self, flat: Tensor) -> Params:
        parts: dict[str, Weights] = {"backbone": {}, "encoder": {}}
        for name, value in self.named(flat).items():
            part, _, name_in_part = name.partition(".")
            parts[part][name_in_part] = value
        return Params(**parts)

    def modulate(self, params: Params, episode: Episode) -> Context:
        appended = episode.metadata[:, : self.appended]
        if self.encoder is None:
            return Context(episode.metadata[:, :0], appended)
        return Context(functional_call(self.encoder, params.encoder, (episode.metadata, episode.keep)), appended)

    def outputs(self, weights: Weights, context: Context, batch: Batch) -> Tensor:
        """(rows, outputs): logits, or standardised forecasts."""
        x = torch.cat([batch.x, context.appended.expand(len(batch.x), -1)], -1) if self.appended else batch.x
        return functional_call(self.backbone, weights, (x, context.film, batch.keep))

    def loss(self, weights: Weights, context: Context, batch: Batch) -> Tensor:
        return batch_loss(self.blueprint.objective, self.outputs(weights, context, batch), batch)

    def adapt(self, weights: Weights, context: Context, support: Batch, descend: Descend) -> Weights:
        return descend(lambda weights: self.loss(weights, context, support), weights)

    def query_loss(self, params: Params, episode: Episode, descend: Descend) -> tuple[Tensor, Tensor]:
        """The loss that the outer loop lowers, and the outputs on the query."""
        context = self.modulate(params, episode)
        weights = self.adapt(params.backbone, context, episode.support, descend)
        outputs = self.outputs(weights, context, episode.query)
        return batch_loss(self.blueprint.objective, outputs, episode.query), outputs
