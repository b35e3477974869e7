"""The model of crop.yaml as a learn2learn user would write it. Prints the median milliseconds per episode."""

import statistics
import time
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from timl_dist.engines.learn2learn import import_maml
from timl_dist.models.encoder import TaskEncoder
from timl_dist.models.layers import film_per_layer, modulate, normalise

EPISODES, REPEATS, METADATA, MODULATED = 32, 7, 13, (18, 128, 128)


class CropNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell, self.hidden, self.head = nn.LSTMCell(18, 128), nn.Linear(128, 128), nn.Linear(128, 1)

    def forward(self, film: Tensor, series: Tensor, y: Tensor) -> Tensor:
        on_input, on_output, on_hidden = film_per_layer(film, MODULATED)
        state = None
        for step in modulate(series, on_input).unbind(1):
            state = self.cell(step, state)
        h = F.gelu(self.hidden(modulate(normalise(state[0]), on_output)))
        return F.binary_cross_entropy_with_logits(self.head(modulate(normalise(h), on_hidden)), y)


def milliseconds_per_episode() -> float:
    maml, encoder = import_maml()(CropNetwork(), lr=0.01), TaskEncoder(METADATA, MODULATED)
    support, query = ((torch.randn(rows, 12, 18), torch.rand(rows, 1).round()) for rows in (20, 8))
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        for metadata in torch.randn(EPISODES, 1, METADATA):
            task, film = maml.clone(), encoder(metadata, metadata[:, :0])
            task.adapt(task(film, *support))
            task(film, *query).backward()
        times.append(1000 * (time.perf_counter() - start) / EPISODES)
    return statistics.median(times)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The .grad attribute")
    torch.set_num_threads(1)
    print(milliseconds_per_episode())
