"""A user's module as a backbone. Hooks put FiLM on its submodules, so its class needs no edit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from timl_dist.errors import InputError, require, require_known
from timl_dist.models.backbone import Backbone
from timl_dist.models.config import Inputs, ModelConfig
from timl_dist.models.layers import film_per_layer, modulate

CHANNELS_FIRST = (nn.Conv1d, nn.BatchNorm1d, nn.GroupNorm, nn.MaxPool1d, nn.AvgPool1d)


class Wrapped(Backbone):
    """The module gets a batch of grids, or of features where a sample has no grid."""

    def __init__(self, module: nn.Module, inputs: Inputs, config: ModelConfig) -> None:
        super().__init__()
        self.module, self.inputs, self.names = module.eval(), inputs, config.modulate
        known = [name for name, _ in module.named_modules() if name]
        for name in (*config.modulate, *filter(None, [config.head])):
            require_known(name, known, f"The module has no submodule {name!r}.")
        trained = [name for name, value in module.named_parameters() if value.requires_grad]
        require(trained, "The module has no parameter to train.")
        self.head_name = f"module.{config.head or trained[-1].rpartition('.')[0]}".rstrip(".")
        self._measured: dict[str, Tensor] | None = None
        for name, layer in self.named_modules():
            if isinstance(layer, _BatchNorm):
                self._take_over_batch_norm(name, layer)
        (shapes, _), (other_shapes, outputs) = self._probe(2), self._probe(3)
        self.outputs = outputs.shape[-1]
        self.axes = [self._axes(name, shapes[name], other_shapes[name]) for name in self.names]
        self.modulated = tuple(shapes[name][channel] for name, (_, channel) in zip(self.names, self.axes, strict=True))
        self._require_effect()

    def forward(self, x: Tensor, film: Tensor, keep: Tensor) -> Tensor:
        def on_output(layer_film: Tensor, axes: tuple[int, int], h: Tensor) -> Tensor:
            return modulate(h.movedim(axes, (0, -1)), layer_film).movedim((0, -1), axes)

        layers = zip(film_per_layer(film, self.modulated), self.axes, strict=True)
        return self._call(x, [partial(on_output, *layer) for layer in layers])

    def _call(self, x: Tensor, changes: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        def hook(change: Callable[[Tensor], Tensor], layer: nn.Module, args: Any, output: Any) -> Any:
            return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

        with ExitStack() as hooks:
            for name, change in zip(self.names, changes, strict=True):
                hooks.enter_context(self.module.get_submodule(name).register_forward_hook(partial(hook, change)))
            grid = x[:, : self.inputs.grid_width].unflatten(-1, self.inputs.grid) if self.inputs.grid else x
            outputs: Tensor = self.module(grid)
        return outputs[:, None] if outputs.ndim == 1 else outputs

    def _probe(self, rows: int) -> tuple[dict[str, torch.Size], Tensor]:
        shapes: dict[str, torch.Size] = {}

        def note(name: str, h: Tensor) -> Tensor:
            shapes[name] = h.shape
            return h

        x = torch.rand(rows, self.inputs.width)
        try:
            outputs = self._call(x, [partial(note, name) for name in self.names])
        except Exception as error:
            shape = (rows, *(self.inputs.grid or [self.inputs.width]))
            raise InputError(f"The module fails on a batch of shape {shape}: {error}") from error
        require(outputs.shape[:-1] == (rows,), f"The module must return (rows, outputs), not {tuple(outputs.shape)}.")
        for name in self.names:
            require(name in shapes, f"model.modulate: the module never calls {name!r}.")
        return shapes, outputs

    def _axes(self, name: str, shape: torch.Size, for_more_rows: torch.Size) -> tuple[int, int]:
        """Which axes of a submodule's output are its rows and its channels."""
        rows = [axis for axis, sizes in enumerate(zip(shape, for_more_rows, strict=True)) if sizes == (2, 3)]
        has_1d_layer = any(isinstance(layer, CHANNELS_FIRST) for layer in self.module.get_submodule(name).modules())
        channel = 1 if len(shape) > 3 or has_1d_layer else len(shape) - 1
        require(len(rows) == 1 and rows != [channel], f"model.modulate: {name!r} must keep an axis for the rows.")
        return rows[0], channel

    @torch.enable_grad()
    def _require_effect(self) -> None:
        shifts = [torch.zeros((), requires_grad=True) for _ in self.names]
        outputs = self._call(torch.rand(2, self.inputs.width), [partial(torch.add, other=shift) for shift in shifts])
        for name, shift in zip(self.names, shifts, strict=True):
            require(
                torch.autograd.grad(outputs.sum(), shift, retain_graph=True, allow_unused=True)[0] is not None,
                f"model.modulate: the module does not use the output of {name!r}. FiLM takes a tuple's first part.",
            )

    def _take_over_batch_norm(self, name: str, layer: _BatchNorm) -> None:
        """Normalises with the support's statistics, so that a prediction does not depend on its batch."""
        self.uses_support_statistics = True
        layer.running_mean, layer.running_var = torch.zeros(layer.num_features), torch.ones(layer.num_features)

        def forward(x: Tensor) -> Tensor:
            h, mean, variance = x.movedim(1, -1), layer.running_mean, layer.running_var
            if self._measured is not None:
                variance, mean = torch.var_mean(h.flatten(0, -2), 0, correction=0)
                self._measured |= {f"{name}.running_mean": mean, f"{name}.running_var": variance}
            assert mean is not None and variance is not None
            h = (h - mean) * (variance + layer.eps).rsqrt()
            return (h * layer.weight + layer.bias if layer.affine else h).movedim(-1, 1)

        layer.forward = forward  # type: ignore[method-assign, assignment]

    @contextmanager
    def on_support(self) -> Iterator[dict[str, Tensor]]:
        self._measured = {}
        try:
            yield self._measured
        finally:
            self._measured = None
