"""Draws episodes from a store."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from timl_dist.data.frames import Rows
from timl_dist.data.store import Store
from timl_dist.learners.episode import Episode, take
from timl_dist.learners.learner import Learner
from timl_dist.tasks.augment import augment
from timl_dist.tasks.blocks import Picks, dropout_masks, one_hot, pad, tensor, without_dropout
from timl_dist.tasks.task_set import TaskSet
from timl_dist.training.plan import Plan


class Picked(NamedTuple):
    tasks: Rows
    rng: np.random.Generator
    support: Picks
    query: Picks
    rows: Rows


class Episodes:
    def __init__(self, plan: Plan, tasks: TaskSet, store: Store, learner: Learner) -> None:
        self.config, self.spec, self.tasks, self.store, self.learner = plan.config, plan.spec, tasks, store, learner
        self.metadata = plan.spec.metadata.encode(tasks.facts)
        self.class_entries = plan.spec.metadata.class_entries & bool(plan.config.tasks.way)
        if self.class_entries.any() or plan.spec.blueprint.classes:
            self.label = store.index["label"].cat.codes.to_numpy()
            self.class_output = pd.Index(plan.spec.classes).get_indexer(store.manifest.categories["label"])
        if self.class_entries.any():
            self.class_metadata = plan.spec.metadata.encode(pd.DataFrame({"label": store.manifest.categories["label"]}))

    def pick(self, tasks: Rows, rng: np.random.Generator) -> Picked:
        """Chooses the rows of an episode of each task, and has the store fetch them meanwhile."""
        supports, queries = zip(*(self.tasks.draw(task, rng) for task in tasks.tolist()), strict=True)
        filler = np.array([query.rows[0] for query in queries])
        support, query = pad(supports, self.tasks.support_rows, filler), pad(queries, self.tasks.query_rows, filler)
        rows = np.hstack([support.rows, query.rows])
        if self.spec.table.parcel:
            rows += rng.integers(self.store.parcel_sizes[rows])
        self.store.expect(rows)
        return Picked(tasks, rng, support, query, rows)

    def assemble(self, picked: Picked, training: bool) -> Episode:
        """Only an episode for training has augmentation, dropout, or a support left empty."""
        config, spec, support_rows = self.config, self.spec, self.tasks.support_rows
        tasks, rng, support, query, rows = picked
        raw = self.store.read(rows)
        x = spec.preparation(raw.reshape(-1, raw.shape[-1])).reshape(raw.shape)
        metadata = self.metadata[
            rng.integers(len(self.metadata), size=len(tasks)) if config.metadata.shuffle else tasks
        ]
        if self.class_entries.any() and not config.metadata.shuffle:
            metadata = np.where(self.class_entries, self.class_metadata[self.label[support.rows]].mean(1), metadata)
        if training:
            augment(x, raw, spec.table.inputs, config.augment, rng)
            metadata = spec.metadata.blur(metadata, config.metadata.unknown, config.metadata.noise, rng)
            support.weight[rng.random(len(tasks)) < config.tasks.zero_shot] = 0
        if spec.blueprint.takes_year:
            x = spec.preparation.with_year(x, self.store.index["year"].to_numpy()[rows])
        parts = zip(np.hsplit(x, [support_rows]), (support, query), strict=True)
        block = without_dropout(metadata, *((x, one_hot(p.y, spec.blueprint.outputs), p.weight) for x, p in parts))
        if training and (classes := spec.blueprint.classes):
            own = one_hot(self.class_output[self.label[query.rows]] % classes, classes)
            block = block._replace(query=block.query._replace(classes=tensor(own)))
        return self._with_dropout(block, rng) if training else block

    def _with_dropout(self, block: Episode, rng: np.random.Generator) -> Episode:
        model, backbone, encoder = self.config.model, self.learner.backbone, self.learner.encoder
        support, query = (
            batch._replace(keep=dropout_masks((*batch.weight.shape, sum(backbone.dropped)), model.dropout, rng))
            for batch in (block.support, block.query)
        )
        shape = (len(block.metadata), 1, sum(encoder.dropped) if encoder else 0)
        return Episode(block.metadata, dropout_masks(shape, model.encoder_dropout, rng), support, query)


def tiles(episodes: Episode, size: int) -> list[Episode]:
    """Cuts episodes into blocks of one size. The last is padded with copies that weigh nothing."""
    count = len(episodes.metadata)
    if count == size:
        return [episodes]
    blocks = [take(episodes, np.arange(start, start + size).clip(max=count - 1)) for start in range(0, count, size)]
    blocks[-1].query.weight[count % size or size :] = 0
    return blocks
