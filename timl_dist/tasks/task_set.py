"""What every kind of task offers to the sampler and the workers."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from timl_dist.data.frames import Rows

MAX_SUPPORT = 2000
"""The most rows of one class, or of one task, that a model adapts on. The kernel's cost grows with their cube."""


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
        """A row for each task, from which its metadata is encoded. Its `cluster`, if any, is its class group."""

    @property
    def too_small(self) -> int:
        """How many would-be tasks were left out for lack of rows."""

    @property
    def support_rows(self) -> int:
        """The most rows that a support holds."""

    @property
    def query_rows(self) -> int: ...

    def draw(self, task: int, rng: np.random.Generator) -> tuple[Pick, Pick]:
        """A support and a query that share no row."""


def clusters_of(tasks: TaskSet) -> tuple[Rows, list[str]]:
    """Each task's cluster, and their names: its class group, or else its class, or else its outermost group."""
    known = tasks.facts.reindex(columns=["cluster", "label", "group_0"]).astype(object)
    number, names = pd.factorize(known.bfill(axis=1)["cluster"].fillna("other"))
    return number, list(names)


def class_keys(index: pd.DataFrame) -> pd.DataFrame:
    """The columns that single out one class within one innermost group or task."""
    return index.filter(regex="^(label|task|group_)")


def rows_by_key(keys: pd.DataFrame) -> list[Rows]:
    """The index labels of each distinct row of keys, in order of first appearance."""
    if keys.columns.empty:
        return [keys.index.to_numpy()]
    number = keys.groupby(list(keys.columns), sort=False, dropna=False).ngroup().to_numpy()
    return np.split(keys.index.to_numpy()[np.argsort(number, kind="stable")], np.cumsum(np.bincount(number))[:-1])
