"""An episode, as tensors. A block of episodes is the same tuple with one more leading axis."""

from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from timl_dist.errors import require

Tree = TypeVar("Tree")


class Batch(NamedTuple):
    x: Tensor
    """(rows, width): prepared samples."""
    y: Tensor
    """(rows,): 0 or 1, or a standardised target. For several classes, one-hot: (rows, way)."""
    weight: Tensor
    """(rows,): each row's share of the loss. It sums to 1, or to 0 for an empty batch. Padding weighs 0."""
    keep: Tensor
    """(rows, dropped units): dropout masks. No columns means no dropout."""
    classes: Tensor
    """(rows, classes or 0): one-hot, each row's own class, for `class_loss`."""

    @classmethod
    def plain(cls, x: Tensor, y: Tensor, weight: Tensor) -> "Batch":
        return cls(x, y, weight, *x.new_empty(2, *weight.shape, 0))


class Episode(NamedTuple):
    metadata: Tensor
    """(1, metadata width), or a row for each row of the query where the support is empty."""
    keep: Tensor
    """(1, dropped units): the task encoder's dropout masks."""
    support: Batch
    query: Batch


def require_device(device: str) -> None:
    require(device in ("cpu", "cuda"), f"The device must be cpu or cuda, not {device!r}.")
    require(device == "cpu" or torch.cuda.is_available(), "The device is cuda, but torch finds no GPU.")


def moved(block: Tree, device: str) -> Tree:
    return block if device == "cpu" else tree_map(lambda tensor: tensor.to(device), block)


def take(block: Tree, index: Any) -> Tree:
    """Indexes the leading axis of every tensor."""
    return tree_map(lambda tensor: tensor[index], block)
