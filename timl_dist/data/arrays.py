"""Samples that come as arrays or as a torch `Dataset`, and not as columns of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from timl_dist.data.frames import Values
from timl_dist.errors import InputError, cell, require


@dataclass(frozen=True)
class Arrays:
    x: ArrayLike
    """(samples, ...)."""
    y: ArrayLike | None = None
    """A label or a number for each sample."""
    metadata: Mapping[str, ArrayLike] = field(default_factory=dict)
    """By name, a value for each sample."""

    @classmethod
    def of(cls, data: Any) -> Self:
        """From a `Dataset`, or any sequence, whose items are x, (x, y) or (x, y, metadata)."""
        if isinstance(data, cls):
            return data
        if hasattr(data, "shape"):
            return cls(data)
        items = [data[n] for n in range(len(data))] if hasattr(data, "__len__") else list(data)
        require(items, "the data has no samples.")
        x, y, described = zip(
            *((*item, None, None)[:3] if isinstance(item, tuple | list) else (item, None, None) for item in items),
            strict=True,
        )
        require(all(isinstance(one, Mapping | None) for one in described), "an item's third part must be a dict.")
        metadata = {name: [_plain((one or {}).get(name)) for one in described] for name in described[0] or ()}
        return cls([np.asarray(one) for one in x], None if y[0] is None else list(map(_plain, y)), metadata)

    def values(self) -> NDArray[np.float32]:
        try:
            x = np.asarray(self.x).astype(np.float32, copy=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"x must be numbers, in one shape for all samples: {cell(error, 'it is not.')}") from None
        require(x.ndim > 0, "x must have an axis for the samples.")
        x = x[:, None] if x.ndim == 1 else x
        for sample in np.flatnonzero(~np.isfinite(x).all(tuple(range(1, x.ndim))))[:1]:
            raise InputError(f"sample {sample} has a value that is not finite.")
        return x

    def flat_values(self, shape: tuple[int, ...]) -> Values:
        x = self.values()
        require(x.shape[1:] == shape, f"x has the shape {x.shape}, but a sample must have the shape {shape}.")
        return x.reshape(len(x), int(np.prod(shape)))

    def table(self, samples: int, answer: str) -> pd.DataFrame:
        """The metadata, and y under the name `answer`."""
        columns = {}
        for name, given in {**self.metadata, **({} if self.y is None else {answer: self.y})}.items():
            columns[name] = np.asarray(given)
            require(columns[name].size == samples, f"{name} has {columns[name].size} values for {samples} samples.")
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, range(samples))


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value
