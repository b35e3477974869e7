"""Convolutional backbones. They normalise each sample on its own, so that it never depends on its batch."""

import math

import torch
from torch import Tensor, nn

from timl_dist.errors import require
from timl_dist.models.backbone import Backbone
from timl_dist.models.config import Inputs, ModelConfig
from timl_dist.models.layers import drop, film_per_layer, modulate, normalise
from timl_dist.models.patches import patches

YIELD_CHANNELS, YIELD_STRIDES = (128, 256, 256, 512, 512, 512), (1, 2, 1, 2, 1, 2)


def _activate(h: Tensor, film: Tensor) -> Tensor:
    """The channels are h's last axis."""
    return modulate(normalise(h.flatten(1)).reshape(h.shape).relu(), film)


class _Convolution(nn.Module):
    """3 x 3 with a stride of 2, on channels that come last, as a product with the image's patches.

    With weights for each task that is one batched product, where `conv2d` would be a slower grouped convolution.
    """

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        bound = (9 * before) ** -0.5
        self.weight = nn.Parameter(torch.empty(9 * before, after).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(after).uniform_(-bound, bound))

    def forward(self, h: Tensor) -> Tensor:
        return patches(h) @ self.weight + self.bias


class _BatchNorm(nn.Module):
    """By the statistics of whatever batch it is given, as in the authors' code."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.film = nn.Parameter(torch.zeros(1, 2 * channels))

    def forward(self, h: Tensor) -> Tensor:
        centred = h - h.mean((0, 1, 2))
        return modulate(centred * (centred.square().mean((0, 1, 2)) + 1e-5).rsqrt(), self.film)


class Conv4(Backbone):
    """The paper's image network: stride-2 convolutions with ReLU, FiLM after the last two, then a spatial mean."""

    def __init__(self, inputs: Inputs, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        require(len(inputs.grid) == 3, "model.backbone 'conv4' needs images, and the store has none.")
        self.inputs, self.modulated = inputs, config.hidden[-2:]
        self.layers = nn.ModuleList(map(_Convolution, (inputs.grid[0], *config.hidden), config.hidden))
        self.norms = nn.ModuleList(map(_BatchNorm, config.hidden if config.batch_statistics else ()))
        self.head = nn.Linear(config.hidden[-1] + inputs.features, outputs)

    def forward(self, x: Tensor, film: Tensor, keep: Tensor) -> Tensor:
        image, features = x.split([self.inputs.grid_width, self.inputs.features], -1)
        h = image.unflatten(-1, self.inputs.grid).movedim(1, -1)
        films = [*[film[:, :0]] * (len(self.layers) - 2), *film_per_layer(film, self.modulated)]
        for number, (layer, film) in enumerate(zip(self.layers, films, strict=True)):
            h = modulate(self.norms[number](layer(h)).relu(), film) if self.norms else _activate(layer(h), film)
        return self.head(torch.cat([h.mean((1, 2)), features], -1))


class YieldCNN(Backbone):
    """The paper's yield network, on histograms of (steps, bands, bins). A plain series is one with a single bin."""

    def __init__(self, inputs: Inputs, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        require(len(inputs.grid) in (2, 3), "model.backbone 'yield-cnn' needs a series or histograms.")
        self.inputs, self.grid = inputs, (*inputs.grid, 1)[:3]
        self.modulated, self.dropped = (*YIELD_CHANNELS, config.hidden[-1]), config.hidden[-1:]
        sizes = zip((self.grid[1], *YIELD_CHANNELS), YIELD_CHANNELS, YIELD_STRIDES, strict=False)
        self.layers = nn.ModuleList(nn.Conv2d(before, after, 3, stride, 1) for before, after, stride in sizes)
        pixels = math.prod(math.ceil(size / math.prod(YIELD_STRIDES)) for size in self.grid[::2])
        self.dense = nn.Linear(pixels * YIELD_CHANNELS[-1] + inputs.features, config.hidden[-1])
        self.head = nn.Linear(config.hidden[-1], outputs)

    def forward(self, x: Tensor, film: Tensor, keep: Tensor) -> Tensor:
        histograms, features = x.split([self.inputs.grid_width, self.inputs.features], -1)
        h, (*films, on_dense) = (
            histograms.unflatten(-1, self.grid).transpose(1, 2),
            film_per_layer(film, self.modulated),
        )
        for layer, layer_film in zip(self.layers, films, strict=True):
            h = _activate(layer(h).movedim(1, -1), layer_film).movedim(-1, 1)
        return self.head(drop(modulate(self.dense(torch.cat([h.flatten(1), features], -1)).relu(), on_dense), keep))
