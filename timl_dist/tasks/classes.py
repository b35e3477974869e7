"""Tasks of one class against the rest, within a scope: a group at any level, or a map cell of an innermost group."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from timl_dist.data import geography
from timl_dist.data.frames import Rows
from timl_dist.data.schema import Schema
from timl_dist.tasks.config import TaskConfig
from timl_dist.tasks.metadata import summarise
from timl_dist.tasks.task_set import Pick, rows_by_key

NEGATIVE_CANDIDATES = 512


class Scope(NamedTuple):
    rows: Rows
    """Sorted by class."""
    class_size: np.ndarray
    """For each row, the number of rows of its class."""


class ClassTasks:
    def __init__(self, facts: pd.DataFrame, rows: Rows, schema: Schema, config: TaskConfig) -> None:
        """`facts` describes every sample of the store, and the tasks use `rows` alone."""
        self.shots, self.support_rows = config.shots, 2 * config.shots
        self.positives, self.negatives = (config.shots + (config.queries + odd) // 2 for odd in (0, 1))
        label, classes = facts["label"].cat.codes.to_numpy(), facts["label"].cat.categories
        self.scopes: list[Scope] = []
        self.spans: list[tuple[int, int, int]] = []
        """For each task: its scope, and where its class starts and stops among the scope's rows."""
        self.names: list[str] = []
        self.too_small = 0
        for place, members in sorted(_scopes(facts.iloc[rows], schema, config), key=lambda scope: scope[1][0]):
            members = members[np.argsort(label[members], kind="stable")]
            present, starts, sizes = np.unique(label[members], return_index=True, return_counts=True)
            enough = (sizes >= self.positives) & (len(members) - sizes >= self.negatives)
            self.too_small += int((~enough).sum())
            for code, start, size in zip(present[enough], starts[enough].tolist(), sizes[enough].tolist(), strict=True):
                self.spans.append((len(self.scopes), start, start + size))
                self.names.append(f"{classes[code]} in {place}")
            if enough.any():
                self.scopes.append(Scope(members, np.repeat(sizes, sizes).astype(np.float32)))
        members = np.concatenate([rows[:0], *(scope.rows for scope in self.scopes)])
        owner = np.repeat(np.arange(len(self.scopes)), [len(scope.rows) for scope in self.scopes])
        codes = np.array([label[self.scopes[scope].rows[start]] for scope, start, _ in self.spans], np.intp)
        self.facts = summarise(facts.iloc[members], owner).iloc[[scope for scope, _, _ in self.spans]]
        self.facts = self.facts.assign(label=classes[codes]).reset_index(drop=True)
        # Left alone, the commonest classes would have nearly all the episodes.
        self.weights = np.bincount(codes)[codes].astype(float) ** -config.balance

    def draw(self, task: int, rng: np.random.Generator) -> tuple[Pick, Pick]:
        scope_number, start, stop = self.spans[task]
        scope = self.scopes[scope_number]
        positives = start + rng.choice(stop - start, self.positives, replace=False)
        others = len(scope.rows) - (stop - start)
        most = max(NEGATIVE_CANDIDATES, self.negatives)
        candidates = np.arange(others) if others <= most else rng.choice(others, most, replace=False)
        candidates[candidates >= start] += stop - start
        # The mix of negatives ranges from the scope's own to equal classes, as users' labels do.
        keys = rng.standard_exponential(len(candidates)) * scope.class_size[candidates] ** rng.random()
        negatives = rng.permutation(candidates[np.argpartition(keys, self.negatives - 1)[: self.negatives]])

        def pick(part: slice) -> Pick:
            chosen = np.concatenate([positives[part], negatives[part]])
            return Pick(scope.rows[chosen], np.arange(len(chosen)) < len(positives[part]), 1.0)

        return pick(slice(self.shots)), pick(slice(self.shots, None))


def _scopes(index: pd.DataFrame, schema: Schema, config: TaskConfig) -> Iterator[tuple[str, Rows]]:
    """Each distinct scope's name and rows."""
    if index.empty:
        return
    bounds = [role for role in (*schema.group_roles, "task") if role in index]
    keys = index[bounds].assign(cell=geography.map_cells(index, config.cell_degrees))
    names = {role: index[role].astype(object).fillna("?").to_numpy() for role in bounds}
    seen = set()
    for depth in range(min(1, len(bounds)), len(bounds) + 1 + bool(schema.lat)):
        for where in rows_by_key(keys.iloc[:, :depth].reset_index(drop=True)):
            if (identity := (where[0], len(where))) in seen:  # a scope that holds all the rows of the one above it
                continue
            seen.add(identity)
            parts = [names[role][where[0]] for role in bounds[:depth]]
            parts += [f"cell {keys['cell'].iat[where[0]]}"] * (depth > len(bounds))
            rows = index.index.to_numpy()[_with_bounding_box(index, where) if config.bounding_box else where]
            yield " / ".join(parts) or "the whole store", rows


def _with_bounding_box(index: pd.DataFrame, where: Rows) -> Rows:
    position = index.reindex(columns=["lat", "lon"]).to_numpy(float)
    inside = (position >= np.fmin.reduce(position[where])) & (position <= np.fmax.reduce(position[where]))
    return np.union1d(where, np.flatnonzero(inside.all(1)))
