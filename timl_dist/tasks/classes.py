"""Tasks of one class against the rest, within a scope."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from timl_dist.data.frames import Rows
from timl_dist.data.schema import Schema
from timl_dist.tasks.config import TaskConfig
from timl_dist.tasks.metadata import summarise_each
from timl_dist.tasks.relations import ClassGroups
from timl_dist.tasks.scopes import scopes
from timl_dist.tasks.task_set import Pick

NEGATIVE_CANDIDATES = 512


class Scope(NamedTuple):
    rows: Rows
    """Sorted by class."""
    class_size: np.ndarray
    """For each row, the number of rows of its class."""
    cluster: Rows


class ClassTasks:
    def __init__(
        self, facts: pd.DataFrame, rows: Rows, schema: Schema, config: TaskConfig, groups: ClassGroups
    ) -> None:
        """`facts` describes every sample of the store, and the tasks use `rows` alone."""
        self.shots, self.support_rows, self.query_rows = config.shots, 2 * config.shots, config.queries
        self.hard = config.hard
        self.positives, self.negatives = (config.shots + (config.queries + odd) // 2 for odd in (0, 1))
        label, classes = facts["label"].cat.codes.to_numpy(), facts["label"].cat.categories
        self.scopes: list[Scope] = []
        self.spans: list[tuple[int, int, int]] = []
        """For each task: its scope, and where its class starts and stops among the scope's rows."""
        self.names: list[str] = []
        self.too_small = 0
        for place, members in scopes(facts.iloc[rows], schema, config):
            present, starts, sizes = np.unique(label[members], return_index=True, return_counts=True)
            enough = (sizes >= self.positives) & (len(members) - sizes >= self.negatives)
            self.too_small += int((~enough).sum())
            for code, start, size in zip(present[enough], starts[enough].tolist(), sizes[enough].tolist(), strict=True):
                self.spans.append((len(self.scopes), start, start + size))
                self.names.append(f"{classes[code]} in {place}")
            if enough.any():
                self.scopes.append(
                    Scope(members, np.repeat(sizes, sizes).astype(np.float32), groups.cluster[label[members]])
                )
        codes = np.array([label[self.scopes[scope].rows[start]] for scope, start, _ in self.spans], np.intp)
        self.facts = summarise_each(facts, [scope.rows for scope in self.scopes], [span[0] for span in self.spans])
        self.facts["label"] = classes[codes]
        self.facts["cluster"] = np.array([*groups.names, None], object)[groups.cluster[codes]]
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
        if self.hard and rng.random() < self.hard and scope.cluster[start] >= 0:
            keys += keys.max() * (scope.cluster[candidates] != scope.cluster[start])  # others only fill a shortfall
        negatives = rng.permutation(candidates[np.argpartition(keys, self.negatives - 1)[: self.negatives]])

        def pick(part: slice) -> Pick:
            chosen = np.concatenate([positives[part], negatives[part]])
            return Pick(scope.rows[chosen], np.arange(len(chosen)) < len(positives[part]), 1.0)

        return pick(slice(self.shots)), pick(slice(self.shots, None))
