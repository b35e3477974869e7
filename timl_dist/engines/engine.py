"""What every engine offers, and the choice of one."""

import warnings
from typing import Literal, Protocol

import torch
from torch import Tensor

from timl_dist.engines.batched import BatchedEngine
from timl_dist.engines.descent import autograd_descent
from timl_dist.engines.learn2learn import learn2learn_descent
from timl_dist.engines.serial import SerialEngine
from timl_dist.learners.episode import Batch, Episode
from timl_dist.learners.learner import Learner
from timl_dist.models.precision import Precision

EngineName = Literal["batched", "serial", "learn2learn"]


class Engine(Protocol):
    def meta_gradient(self, flat: Tensor, block: Episode) -> tuple[Tensor, Tensor, Tensor]:
        """The gradient summed over the block, each episode's query loss, and its outputs: (episodes, rows, outputs).

        An episode whose query weighs nothing adds nothing, which is how a short block is padded.
        """

    def outputs(self, flat: Tensor, block: Episode, steps: int) -> Tensor:
        """The outputs on each episode's query after `steps` inner steps: (episodes, rows, outputs)."""


def build_engine(name: EngineName, learner: Learner, compile: bool = False, precision: Precision = "float32") -> Engine:
    match name:
        case "batched":
            return BatchedEngine(learner, compile, precision)
        case "serial":
            return SerialEngine(learner, autograd_descent)
        case "learn2learn":
            return SerialEngine(learner, learn2learn_descent)


def fits_vmap(learner: Learner) -> bool:
    """Whether the batched engine can take this learner. `nn.LSTM`, for one, does not run under `vmap`."""
    blueprint = learner.blueprint
    y = torch.ones(2, 2, blueprint.outputs).squeeze(-1)
    batch = Batch.plain(torch.ones(2, 2, blueprint.inputs.width), y, torch.ones(2, 2))
    block = Episode(torch.ones(2, 1, blueprint.metadata_width), torch.empty(2, 1, 0), batch, batch)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("error", "There is a performance drop")
            BatchedEngine(learner.train(), compile=False).meta_gradient(learner.initial(), block)
    except (RuntimeError, UserWarning):
        return False
    return True
