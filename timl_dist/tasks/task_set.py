"""What every kind of task offers to the sampler and the workers."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from timl_dist.data.frames import Rows


class Pick(NamedTuple):
    """The rows of a support or query, with their answers and their weights in the loss."""

    rows: Rows
    y: ArrayLike
    weight: ArrayLike


class TaskSet(Protocol):
    """Tasks are lists of rows, in store order. They hold no samples."""

    @property
    def names(self) -> list[str]: ...

    @property
    def weights(self) -> NDArray[np.float64]:
        """How often each task is drawn, relative to the others."""

    @property
    def facts(self) -> pd.DataFrame:
        """A row for each task, from which its metadata is encoded."""

    @property
    def too_small(self) -> int:
        """How many would-be tasks were left out for lack of rows."""

    @property
    def support_rows(self) -> int:
        """The most rows that a support holds."""

    def draw(self, task: int, rng: np.random.Generator) -> tuple[Pick, Pick]:
        """A support and a query that share no row."""


def rows_by_key(keys: pd.DataFrame) -> list[Rows]:
    """The index labels of each distinct row of keys, in order of first appearance."""
    if keys.columns.empty:
        return [keys.index.to_numpy()]
    number = keys.groupby(list(keys.columns), sort=False, dropna=False).ngroup().to_numpy()
    return np.split(keys.index.to_numpy()[np.argsort(number, kind="stable")], np.cumsum(np.bincount(number))[:-1])
