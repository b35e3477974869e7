"""What the two learners share: a backbone, and its modulation by the task. They are written for one task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from timl_dist.errors import require
from timl_dist.learners.config import Blueprint
from timl_dist.learners.episode import Batch, Episode
from timl_dist.learners.objectives import batch_loss
from timl_dist.models.backbone import Backbone
from timl_dist.models.build import build_backbone
from timl_dist.models.encoder import SupportEncoder, TaskEncoder
from timl_dist.models.factory import make_module
from timl_dist.models.wrapped import Wrapped

Weights = dict[str, Tensor]
Descend = Callable[[Callable[[Weights], Tensor], Weights], Weights]
"""An engine's inner loop: takes a loss and the weights to start from, and returns the adapted weights."""


class Params(NamedTuple):
    backbone: Weights
    encoder: Weights


class Context(NamedTuple):
    """What a task tells the backbone. It is fixed while the backbone adapts."""

    film: Tensor
    appended: Tensor


class Learner(nn.Module, ABC):
    """Owns the networks' structure, first values and frozen parts. Parameters are passed in, as one flat vector."""

    def __init__(self, blueprint: Blueprint, outputs: int, seed: int) -> None:
        super().__init__()
        self.blueprint, self.config = blueprint, blueprint.learner
        self.appended = blueprint.metadata_width if self.config.append_metadata else 0
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.backbone = self._build_backbone(outputs)
            self.encoder = self._build_encoder()
        self.shapes = {name: value.shape for name, value in self.named_parameters() if value.requires_grad}
        self.eval()

    def _build_backbone(self, outputs: int) -> Backbone:
        inputs, model = self.blueprint.inputs, self.blueprint.model
        if model.factory:
            require(not self.appended, "A module of your own takes metadata through FiLM only, not appended.")
            return Wrapped(make_module(model, self.blueprint.source), inputs, model)
        return build_backbone(replace(inputs, features=inputs.features + self.appended), outputs, model)

    def _build_encoder(self) -> TaskEncoder | None:
        blueprint, modulated = self.blueprint, self.backbone.modulated
        if self.config.film == "none" or (self.config.film == "metadata" and not blueprint.metadata_width):
            return None
        require(modulated, "Name the submodules that FiLM acts on in model.modulate, or use a method without FiLM.")
        if self.config.film == "support":
            return SupportEncoder(blueprint.inputs, blueprint.outputs, blueprint.model, modulated)
        return TaskEncoder(blueprint.metadata_width, modulated)

    @property
    def reads_metadata(self) -> bool:
        return (self.encoder is not None and self.config.film == "metadata") or self.appended > 0

    def initial(self) -> Tensor:
        return torch.cat([self.get_parameter(name).detach().flatten() for name in self.shapes])

    def frozen(self) -> Weights:
        """Buffers and frozen parameters. They share memory with the networks."""
        every = (*self.named_parameters(), *self.named_buffers())
        return {name: value.detach() for name, value in every if name not in self.shapes}

    def named(self, flat: Tensor) -> Weights:
        pieces = flat.split([shape.numel() for shape in self.shapes.values()])
        return {name: piece.view(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)}

    def unflatten(self, flat: Tensor) -> Params:
        parts: dict[str, Weights] = {"backbone": {}, "encoder": {}}
        for name, value in self.named(flat).items():
            part, _, name_in_part = name.partition(".")
            parts[part][name_in_part] = value
        return Params(**parts)

    def head(self, weights: Weights) -> Weights:
        return {name: value for name, value in weights.items() if name.startswith(f"{self.backbone.head_name}.")}

    def modulate(self, params: Params, episode: Episode) -> Context:
        appended = episode.metadata[:, : self.appended]
        if self.encoder is None:
            return Context(episode.metadata[:, :0], appended)
        given = episode.support[:3] if self.config.film == "support" else episode.metadata
        return Context(
            functional_call(self.encoder, params.encoder, (given, episode.keep), tie_weights=False), appended
        )

    def run_backbone(self, weights: Weights, context: Context, batch: Batch) -> Tensor:
        x = torch.cat([batch.x, context.appended.expand(len(batch.x), -1)], -1) if self.appended else batch.x
        return functional_call(
            self.backbone, weights, (x, context.film, batch.keep), tie_weights=bool(self.blueprint.source)
        )

    @abstractmethod
    def adapt(self, weights: Weights, context: Context, support: Batch, descend: Descend) -> Weights:
        """All that `outputs` needs of the task."""

    @abstractmethod
    def outputs(self, adapted: Weights, context: Context, batch: Batch) -> Tensor:
        """(rows, outputs): logits, or standardised forecasts."""

    def query_loss(self, params: Params, episode: Episode, descend: Descend) -> tuple[Tensor, Tensor]:
        """The loss that the outer loop lowers, and the outputs on the query."""
        context = self.modulate(params, episode)
        adapted = self.adapt(params.backbone, context, episode.support, descend)
        outputs = self.outputs(adapted, context, episode.query)
        return batch_loss(self.blueprint.objective, outputs, episode.query), outputs
