"""Everything about a fit that is fixed before its first step. The coordinator makes it, and sends it to each worker."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from timl_dist.data.frames import Rows
from timl_dist.data.preparation import Preparation
from timl_dist.data.store import Store
from timl_dist.errors import require
from timl_dist.inference.saved import Spec
from timl_dist.learners.config import Blueprint
from timl_dist.tasks import splits
from timl_dist.tasks.classes import ClassTasks
from timl_dist.tasks.metadata import Metadata, field_roles, stored_facts
from timl_dist.tasks.regression import RegressionTasks
from timl_dist.tasks.splits import Split
from timl_dist.tasks.task_set import TaskSet
from timl_dist.training.config import Config

VALIDATION_BLOCK = 32


@dataclass(frozen=True)
class Plan:
    store: str
    config: Config
    spec: Spec
    tasks: TaskSet
    validation: TaskSet | None
    split: Split

    @property
    def validation_blocks(self) -> list[Rows]:
        """The task of each validation episode, in the blocks that are drawn and scored together."""
        if self.validation is None:
            return []
        config = self.config.validation
        chosen = np.random.default_rng(config.seed).permutation(len(self.validation.names))[: config.tasks]
        episodes = np.sort(np.resize(chosen, config.episodes))
        return np.split(episodes, range(VALIDATION_BLOCK, len(episodes), VALIDATION_BLOCK))

    @property
    def is_refitted(self) -> bool:
        """The latest years matter most to a forecast, so once they have chosen the steps, they are trained on too."""
        return self.validation is not None and self.spec.table.target is not None and self.spec.table.year is not None


def make_plan(store: Store, config: Config, validate: bool = True) -> Plan:
    schema, roles = store.schema, field_roles(config.metadata.fields, store.schema)
    facts = stored_facts(store, roles)
    split = _split(facts, store, config) if validate and config.validation.share else splits.no_split(facts)
    preparation = Preparation.fit(store, split.training)

    def build(rows: Rows, earlier: Rows) -> TaskSet:
        if preparation.target is None:
            return ClassTasks(facts, rows, schema, config.tasks)
        known = np.union1d(rows, earlier) if schema.year else rows
        return RegressionTasks(facts, preparation.target.standardise(facts), known, rows, config.tasks)

    tasks = build(split.training, split.training)
    require(tasks.names, f"{store.location} has no task to train on. {_what_a_task_needs(store, config)}")
    metadata = Metadata.fit(roles, tasks.facts)
    spec = Spec(
        table=schema,
        preparation=preparation,
        metadata=metadata,
        blueprint=Blueprint(schema.objective, schema.inputs, metadata.width, config.model, config.learner),
        tasks=config.tasks,
        classes=tuple(sorted(set(tasks.facts.get("label", ())))),
        store_fingerprint=store.manifest.fingerprint,
    )
    validation = build(split.validation, split.training) if len(split.validation) else None
    return Plan(store.location, config, spec, tasks, validation, split)


def _split(facts: pd.DataFrame, store: Store, config: Config) -> Split:
    if store.schema.target:
        return (splits.split_by_year if store.schema.year else splits.split_by_task)(facts, config.validation)

    def has_tasks(rows: Rows) -> bool:
        return bool(ClassTasks(facts, rows, store.schema, config.tasks).names)

    return splits.split_by_place(facts, config.tasks.cell_degrees, config.validation, has_tasks)


def _what_a_task_needs(store: Store, config: Config) -> str:
    if store.schema.target:
        return "A task needs a row that is not from the first year."
    rows = config.tasks.shots + config.tasks.queries // 2
    return (
        f"A task needs {rows} samples of a class and {rows} of other classes within one group. "
        "Lower tasks.shots or tasks.queries, or import with fewer groups."
    )
