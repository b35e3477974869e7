"""What a network takes, and the settings that shape it."""

import math
from dataclasses import dataclass
from typing import Literal

from timl_dist.errors import require


@dataclass(frozen=True)
class Inputs:
    """The parts of a sample, which travels as one flat vector: its grid of values, then its features."""

    grid: tuple[int, ...]
    """(steps, bands) for a series, or () for a sample that has only features."""
    features: int

    @property
    def grid_width(self) -> int:
        return math.prod(self.grid) if self.grid else 0

    @property
    def width(self) -> int:
        return self.grid_width + self.features


@dataclass(frozen=True)
class ModelConfig:
    backbone: Literal["mlp", "lstm"] = "mlp"
    hidden: tuple[int, ...] = (128, 128)
    recurrent: int = 128
    dropout: float = 0.2
    encoder_dropout: float = 0.2

    def __post_init__(self) -> None:
        require(all(2 <= n <= 8192 for n in self.hidden), "model.hidden takes widths from 2 to 8192")
        require(1 <= len(self.hidden) <= 32, "model.hidden takes 1 to 32 layers")
        require(2 <= self.recurrent <= 4096, "model.recurrent must be from 2 to 4096")
        require(0 <= self.dropout < 1, "model.dropout must be at least 0 and below 1")
        require(0 <= self.encoder_dropout < 1, "model.encoder_dropout must be at least 0 and below 1")
