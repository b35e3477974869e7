"""FiLM and dropout as pure functions of their inputs.

A network gets all its FiLM vectors in one tensor, and all its dropout masks in another. A tensor with no columns
switches the feature off, so neither needs a flag or a random generator inside `vmap`.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from timl_dist.models.products import is_prediction


def per_layer(packed: Tensor, widths: Sequence[int]) -> Sequence[Tensor]:
    """Cuts (rows, sum(widths)) into a tensor for each layer."""
    return packed.split(list(widths), -1) if packed.shape[-1] else [packed] * len(widths)


def film_per_layer(film: Tensor, widths: Sequence[int]) -> Sequence[Tensor]:
    return per_layer(film, [2 * width for width in widths])


def modulate(h: Tensor, film: Tensor) -> Tensor:
    """FiLM on the last axis of h: (rows, ..., width). film is (rows or 1, 2 * width), and zeros are the identity."""
    if not film.shape[-1]:
        return h
    scale, shift = film.reshape(len(film), *[1] * (h.ndim - 2), -1).chunk(2, -1)
    return h * (1 + scale) + shift


def drop(h: Tensor, keep: Tensor) -> Tensor:
    """Dropout. keep holds 0 or 1 / (1 - rate)."""
    return h * keep if keep.shape[-1] else h


def normalise(h: Tensor, film: Tensor | None = None) -> Tensor:
    """Layer normalisation, which keeps a row independent of its batch. FiLM supplies the scale and shift."""
    if film is None:
        return F.layer_norm(h, h.shape[-1:])
    if film.numel() == 2 * h.shape[-1] and is_prediction(h):  # one task's, in one pass over h
        scale, shift = film[0].chunk(2)
        return F.layer_norm(h, h.shape[-1:], 1 + scale, shift)
    return modulate(normalise(h), film)
