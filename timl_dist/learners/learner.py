"""What the learners share: a backbone, and its modulation by the task. They are written for one task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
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
from timl_dist.models.config import Inputs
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
    named: Tensor
    """(1 or rows, classes or 0): marks the class that the metadata names, if training knows it."""


class Outputs(NamedTuple):
    task: Tensor
    """(rows, outputs): logits, or standardised forecasts."""
    classes: Tensor
    """(rows, classes or 0): logits over the classes of training."""


class Learner(nn.Module, ABC):
    """Owns the networks' structure, first values and frozen parts. Parameters are passed in, as one flat vector."""

    def __init__(
        self, blueprint: Blueprint, outputs: int, seed: int, inputs: Inputs | None = None, own: Mapping[str, int] = {}
    ) -> None:
        """`inputs` are the backbone's, where they are not the samples. `own` sizes the learner's own parameters."""
        super().__init__()
        self.blueprint, self.config = blueprint, blueprint.learner
        self.appended = blueprint.metadata_width if self.config.append_metadata else 0
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.backbone = self._build_backbone(inputs or blueprint.inputs, outputs + blueprint.classes)
            self.encoder = self._build_encoder()
        self.has_prior = blueprint.classes > 0 and blueprint.class_entry is not None and self.reads_metadata
        for name, size in {**own, "trust": int(self.has_prior)}.items():
            if size:
                self.backbone.register_parameter(name, nn.Parameter(torch.zeros(size)))
        self.shapes = {name: value.shape for name, value in self.named_parameters() if value.requires_grad}
        self.eval()

    def _build_backbone(self, inputs: Inputs, outputs: int) -> Backbone:
        model = self.blueprint.model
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
        film, first = episode.metadata[:, :0], self.blueprint.class_entry or 0
        if self.encoder is not None:
            given = episode.support[:3] if self.config.film == "support" else episode.metadata
            film = functional_call(self.encoder, params.encoder, (given, episode.keep), tie_weights=False)
            film = self.blueprint.model.film_gain * film
        named = episode.metadata[:, first : first + (self.blueprint.classes - 1) * self.has_prior]
        return Context(film, episode.metadata[:, : self.appended], named)

    def run_backbone(self, weights: Weights, context: Context, batch: Batch) -> Outputs:
        x = torch.cat([batch.x, context.appended.expand(len(batch.x), -1)], -1) if self.appended else batch.x
        given, classes = (x, context.film, batch.keep), self.blueprint.classes
        outputs = functional_call(self.backbone, weights, given, tie_weights=bool(self.blueprint.source))
        return Outputs(*outputs.split([outputs.shape[-1] - classes, classes], -1))

    def prior(self, weights: Weights, context: Context, classes: Tensor) -> Tensor:
        """(rows, 1): from about -1 to 1, how much each row looks like the named class. 0 for a class that is new."""
        if not self.has_prior:
            return classes.new_zeros(len(classes), 1)
        shares = classes.T.softmax(0)[:-1]  # with the rows last, which is several times as fast for few classes
        return weights["trust"].exp() * ((2 * shares - 1) * context.named.T).sum(0)[:, None]

    @abstractmethod
    def adapt(self, weights: Weights, context: Context, support: Batch, descend: Descend) -> Weights:
        """All that `outputs` needs of the task."""

    @abstractmethod
    def outputs(self, adapted: Weights, context: Context, batch: Batch) -> Outputs: ...

    def query_outputs(self, params: Params, episode: Episode, descend: Descend) -> Outputs:
        context = self.modulate(params, episode)
        return self.outputs(self.adapt(params.backbone, context, episode.support, descend), context, episode.query)

    def query_loss(self, params: Params, episode: Episode, descend: Descend) -> tuple[Tensor, Tensor]:
        """The loss that the outer loop lowers, and the outputs on the query."""
        outputs, query = self.query_outputs(params, episode, descend), episode.query
        loss = batch_loss(self.blueprint.objective, outputs.task, query)
        if self.blueprint.classes:
            loss = loss + self.config.class_loss * batch_loss(
                "multiclass", outputs.classes, query._replace(y=query.classes)
            )
        return loss, outputs.task
