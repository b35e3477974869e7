"""The MLP and the LSTM."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from timl_dist.errors import require
from timl_dist.models.backbone import Backbone
from timl_dist.models.config import Inputs, ModelConfig
from timl_dist.models.layers import drop, film_per_layer, modulate, normalise, per_layer
from timl_dist.models.precision import linear
from timl_dist.models.products import Linear
from timl_dist.models.recurrence import last_hidden


class MLP(Backbone):
    """Blocks of Linear, LayerNorm, FiLM, GELU and dropout on the flattened sample."""

    values_per_pass = 2**20
    """It holds little for each row, and in short passes its threads would mostly wait for Python's lock."""

    def __init__(self, inputs: Inputs, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.modulated = self.dropped = config.hidden
        self.modulate = normalise if config.layer_norm else modulate
        self.layers = nn.ModuleList(map(Linear, (inputs.width, *config.hidden), config.hidden))
        self.head = Linear(config.hidden[-1], outputs)

    def forward(self, x: Tensor, film: Tensor, keep: Tensor) -> Tensor:
        films, masks = film_per_layer(film, self.modulated), per_layer(keep, self.dropped)
        for layer, layer_film, mask in zip(self.layers, films, masks, strict=True):
            x = drop(F.gelu(self.modulate(linear(layer, x), layer_film)), mask)
        return self.head(x)


class LSTM(Backbone):
    """The paper's LSTM: variational dropout, and FiLM on the input, the LSTM's output and each hidden layer.

    Time is the grid's first axis. A sample's features, and for yields its year, are appended to every step.
    """

    def __init__(self, inputs: Inputs, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        require(
            len(inputs.grid) >= 2 and inputs.grid[0] > 1,
            f"model.backbone {config.backbone!r} needs a series of two steps or more. Use 'mlp'.",
        )
        self.inputs = inputs
        channels, units = inputs.grid_width // inputs.grid[0] + inputs.features, config.recurrent
        self.modulated, self.dropped = (channels, units, *config.hidden), (units,)
        # Rows: the input's weights, the bias, then the recurrent weights. Columns: the gates i, f, g, o.
        self.gates = nn.Parameter(torch.empty(channels + 1 + units, 4 * units).uniform_(-(units**-0.5), units**-0.5))
        self.layers = nn.ModuleList(map(nn.Linear, (units, *config.hidden), config.hidden))
        self.head = nn.Linear(config.hidden[-1], outputs)

    def forward(self, x: Tensor, film: Tensor, keep: Tensor) -> Tensor:
        on_input, on_output, *on_hidden = film_per_layer(film, self.modulated)
        series, features = x.split([self.inputs.grid_width, self.inputs.features], -1)
        series = series.unflatten(-1, (self.inputs.grid[0], -1))
        series = torch.cat([series, features[:, None].expand(-1, series.shape[1], -1)], -1)
        h = last_hidden(F.pad(modulate(series, on_input), (0, 1), value=1.0), self.gates, keep)
        h = normalise(h, on_output)
        for layer, layer_film in zip(self.layers, on_hidden, strict=True):
            h = normalise(F.gelu(layer(h)), layer_film)
        return self.head(h)
