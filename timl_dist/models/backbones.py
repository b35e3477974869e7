"""The networks that the inner loop adapts.

Each maps `x` (rows, inputs.width), `film` (rows or 1, 2 * sum(modulated)) and `keep` (rows, sum(dropped)) to
(rows, outputs), and names its last layer `head`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from timl_dist.errors import require
from timl_dist.models.config import Inputs, ModelConfig
from timl_dist.models.layers import drop, film_per_layer, modulate, normalise, per_layer
from timl_dist.models.recurrence import last_hidden


class Backbone(nn.Module):
    modulated: tuple[int, ...]
    """The width of each layer that FiLM modulates."""
    dropped: tuple[int, ...]
    """The width of each layer that takes a dropout mask."""


class MLP(Backbone):
    """Blocks of Linear, LayerNorm, FiLM, GELU and dropout on the flattened sample."""

    def __init__(self, inputs: Inputs, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.modulated = self.dropped = config.hidden
        self.layers = nn.ModuleList(map(nn.Linear, (inputs.width, *config.hidden), config.hidden))
        self.head = nn.Linear(config.hidden[-1], outputs)

    def forward(self, x: Tensor, film: Tensor, keep: Tensor) -> Tensor:
        films, masks = film_per_layer(film, self.modulated), per_layer(keep, self.dropped)
        for layer, layer_film, mask in zip(self.layers, films, masks, strict=True):
            x = drop(F.gelu(modulate(normalise(layer(x)), layer_film)), mask)
        return self.head(x)


class LSTM(Backbone):
    """The paper's LSTM: variational dropout, and FiLM on the input, the LSTM's output and each hidden layer.

    A sample's features are appended to every time step.
    """

    def __init__(self, inputs: Inputs, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        require(
            len(inputs.grid) == 2 and inputs.grid[0] > 1,
            "model.backbone 'lstm' needs a series of two steps or more, and the store has none. Use 'mlp'.",
        )
        self.inputs = inputs
        channels, units = inputs.grid[1] + inputs.features, config.recurrent
        self.modulated, self.dropped = (channels, units, *config.hidden), (units,)
        # Rows: the input's weights, the bias, then the recurrent weights. Columns: the gates i, f, g, o.
        self.gates = nn.Parameter(torch.empty(channels + 1 + units, 4 * units).uniform_(-(units**-0.5), units**-0.5))
        self.layers = nn.ModuleList(map(nn.Linear, (units, *config.hidden), config.hidden))
        self.head = nn.Linear(config.hidden[-1], outputs)

    def forward(self, x: Tensor, film: Tensor, keep: Tensor) -> Tensor:
        on_input, on_output, *on_hidden = film_per_layer(film, self.modulated)
        series, features = x.split([self.inputs.grid_width, self.inputs.features], -1)
        series = series.unflatten(-1, self.inputs.grid)
        series = torch.cat([series, features[:, None].expand(-1, series.shape[1], -1)], -1)
        h = last_hidden(F.pad(modulate(series, on_input), (0, 1), value=1.0), self.gates, keep)
        h = modulate(normalise(h), on_output)
        for layer, layer_film in zip(self.layers, on_hidden, strict=True):
            h = modulate(normalise(F.gelu(layer(h))), layer_film)
        return self.head(h)


def build_backbone(inputs: Inputs, outputs: int, config: ModelConfig) -> Backbone:
    match config.backbone:
        case "mlp":
            return MLP(inputs, outputs, config)
        case "lstm":
            return LSTM(inputs, outputs, config)
