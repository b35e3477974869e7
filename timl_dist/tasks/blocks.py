"""From picked rows to the tensors of a block of episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from timl_dist.data.frames import Rows, Values
from timl_dist.learners.episode import Batch, Episode
from timl_dist.tasks.task_set import Pick


class Picks(NamedTuple):
    """The supports or the queries of a block, padded to one length. Each array is (episodes, rows)."""

    rows: Rows
    y: Values
    weight: Values


def pad(picks: Sequence[Pick], length: int, filler: int | Rows) -> Picks:
    """Padding repeats the row `filler`, one for all episodes or one for each, and weighs nothing."""
    rows = np.empty((len(picks), length), np.intp)
    rows.T[:] = filler
    y, weight = np.zeros((2, *rows.shape), np.float32)
    for episode, pick in enumerate(picks):
        held = episode, slice(len(pick.rows))
        rows[held], y[held], weight[held] = pick
    total = weight.sum(1, keepdims=True)
    return Picks(rows, y, np.divide(weight, total, out=weight, where=total > 0))


def tensor(array: NDArray[np.generic]) -> Tensor:
    """A copy in torch's own memory. A product's last bits depend on its operands' alignment, which NumPy's varies."""
    return torch.from_numpy(array).clone(memory_format=torch.contiguous_format)


def one_hot(y: NDArray[np.number], way: int) -> Values:
    """With a way of 1, y itself."""
    return (y[..., None] == np.arange(way) if way > 1 else y).astype(np.float32)


def without_dropout(metadata: Values, *parts: tuple[Values, Values, Values]) -> Episode:
    """A block from metadata, (episodes, width), and from the x, y and weight of its supports and its queries."""
    support, query = (Batch.plain(*map(tensor, part)) for part in parts)
    return Episode(tensor(metadata[:, None]), torch.empty(len(metadata), 1, 0), support, query)


def dropout_masks(shape: tuple[int, ...], rate: float, rng: np.random.Generator) -> Tensor:
    """Zeros and 1 / (1 - rate). Drawn as bytes, which is five times as fast and rounds the rate to a 256th."""
    threshold = min(round(256 * rate), 255)
    if not threshold:
        return torch.empty(*shape[:-1], 0)
    count = int(np.prod(shape))
    kept = rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count] >= threshold
    return torch.from_numpy(kept.view(np.uint8).reshape(shape)).float().mul_(256 / (256 - threshold))
