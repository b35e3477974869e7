"""The benchmarks' networks as a learn2learn user would train them: learn2learn_loop.py crop|mlp|omniglot

Prints the median milliseconds per episode.
"""

import statistics
import sys
import time
import warnings

import omniglot_module
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from timl_dist.engines.learn2learn import import_maml
from timl_dist.models.encoder import TaskEncoder
from timl_dist.models.layers import film_per_layer, modulate, normalise

EPISODES, REPEATS = 32, 7


class SeriesNetwork(nn.Module):
    metadata = 13

    def draw(self) -> list[tuple[Tensor, Tensor]]:
        return [(torch.randn(rows, 12, 18), torch.rand(rows, 1).round()) for rows in (20, 8)]


class CropNetwork(SeriesNetwork):
    modulated = (18, 128, 128)

    def __init__(self) -> None:
        super().__init__()
        self.cell, self.hidden, self.head = nn.LSTMCell(18, 128), nn.Linear(128, 128), nn.Linear(128, 1)

    def forward(self, films: list[Tensor], series: Tensor, y: Tensor) -> Tensor:
        state = None
        for step in modulate(series, films[0]).unbind(1):
            state = self.cell(step, state)
        h = F.gelu(self.hidden(modulate(normalise(state[0]), films[1])))
        return F.binary_cross_entropy_with_logits(self.head(modulate(normalise(h), films[2])), y)


class DenseNetwork(SeriesNetwork):
    modulated = (128, 128)

    def __init__(self) -> None:
        super().__init__()
        self.layers, self.head = nn.ModuleList([nn.Linear(12 * 18, 128), nn.Linear(128, 128)]), nn.Linear(128, 1)

    def forward(self, films: list[Tensor], series: Tensor, y: Tensor) -> Tensor:
        h = series.flatten(1)
        for layer, film in zip(self.layers, films, strict=True):
            h = F.gelu(modulate(normalise(layer(h)), film))
        return F.binary_cross_entropy_with_logits(self.head(h), y)


class ImageNetwork(nn.Module):
    metadata, modulated = 50, (64, 64)

    def __init__(self) -> None:
        super().__init__()
        self.layers = omniglot_module.make()

    def draw(self) -> list[tuple[Tensor, Tensor]]:
        return [(torch.rand(5, 1, 28, 28), torch.arange(5)) for _ in range(2)]

    def forward(self, films: list[Tensor], h: Tensor, y: Tensor) -> Tensor:
        for number, layer in enumerate(self.layers):
            h = layer(h)
            h = modulate(h.movedim(1, -1), films[number - 2]).movedim(-1, 1) if number in (2, 3) else h
        return F.cross_entropy(h, y)


def milliseconds_per_episode(network: CropNetwork | DenseNetwork | ImageNetwork) -> float:
    maml, encoder = import_maml()(network, lr=0.01), TaskEncoder(network.metadata, network.modulated)
    (support, query), times = network.draw(), []
    for _ in range(REPEATS):
        start = time.perf_counter()
        for metadata in torch.randn(EPISODES, 1, network.metadata):
            task, films = maml.clone(), film_per_layer(encoder(metadata, metadata[:, :0]), network.modulated)
            task.adapt(task(films, *support))
            task(films, *query).backward()
        times.append(1000 * (time.perf_counter() - start) / EPISODES)
    return statistics.median(times)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The .grad attribute")
    torch.set_num_threads(1)
    print(
        round(
            milliseconds_per_episode(
                {"crop": CropNetwork, "mlp": DenseNetwork, "omniglot": ImageNetwork}[sys.argv[1]]()
            ),
            2,
        )
    )
