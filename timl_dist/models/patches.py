"""An image's patches, as a linear operation whose derivative is its adjoint, and the other way round.

Left to autograd and inductor, adding patches back into an image becomes a slow kernel of masks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from timl_dist.models.compiler import is_tracing, opaque


def patches(images: Tensor) -> Tensor:
    """What a 3 x 3 convolution of stride 2 sees: (..., y, x, channels) -> (..., y / 2, x / 2, 9 * channels)."""
    return _Cut.apply(images, tuple(images.shape[-3:-1]))


def _cut(images: Tensor, size: Sequence[int]) -> Tensor:
    windows = F.pad(images, (0, 0, 1, 1, 1, 1)).unfold(-3, 3, 2).unfold(-3, 3, 2)
    return windows.movedim(-3, -1).flatten(-3).contiguous()


def _paste(cut: Tensor, size: Sequence[int]) -> Tensor:
    windows, (height, width) = cut.unflatten(-1, (3, 3, -1)), size
    padded = cut.new_zeros(*cut.shape[:-3], height + 2, width + 2, windows.shape[-1])
    for y in range(3):
        for x in range(3):
            padded[..., y : y + height : 2, x : x + width : 2, :] += windows[..., y, x, :]
    return padded[..., 1:-1, 1:-1, :].contiguous()


def _operation(run: Callable[..., Tensor]) -> Callable[..., Tensor]:
    traced = opaque(f"patches{run.__name__}", "(Tensor given, int[] size) -> Tensor", run, run)
    return lambda *args: traced(*args) if is_tracing() else run(*args)


class _Linear(Function):
    """Takes a tensor and the images' height and width."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, tuple[int, int]], output: Tensor) -> None:
        ctx.size = inputs[1]

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], given: Tensor, size: tuple[int, int]) -> tuple[Tensor, int]:
        return cls.apply(given.movedim(in_dims[0], 0), size), 0


class _Cut(_Linear):
    forward = staticmethod(_operation(_cut))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor, None]:
        return _Paste.apply(cotangents[0], ctx.size), None


class _Paste(_Linear):
    forward = staticmethod(_operation(_paste))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor, None]:
        return _Cut.apply(cotangents[0], ctx.size), None
