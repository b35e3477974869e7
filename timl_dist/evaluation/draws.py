"""The labelled and the scored samples of each test. They depend on the fold alone, so all methods get the same."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from timl_dist.data.frames import Rows
from timl_dist.data.store import TEST_PART, Store
from timl_dist.evaluation.design import Design
from timl_dist.tasks.config import TaskConfig
from timl_dist.tasks.holdout import Holdout
from timl_dist.tasks.multiway import MultiwayTasks
from timl_dist.tasks.relations import ClassGroups
from timl_dist.tasks.task_set import class_keys, rows_by_key

MIN_QUERY_A_SIDE = 20
MAX_QUERY = 5000
MAX_QUERY_A_CLASS = 20


class Draw(NamedTuple):
    task: str
    shots: int
    number: int
    support: Rows
    query: Rows
    positive: str | None = None
    hard: bool = False


def make_draws(store: Store, holdout: Holdout, design: Design, config: TaskConfig) -> list[Draw]:
    rng = np.random.default_rng(0)
    if store.schema.target:
        return [draw for draw in _forecasts(store, holdout, design, rng) if len(draw.query)]
    if design.folds.test_sets:
        return list(_test_sets(store, design, rng))
    if config.way:
        return list(_episodes(store, holdout.test, design, config, rng))
    return list(_one_against_the_rest(store, holdout.test, design, rng))


def _one_against_the_rest(store: Store, test: Rows, design: Design, rng: np.random.Generator) -> Iterator[Draw]:
    """Every class that is large enough for the most labels, so that each point of a curve has the same tasks."""
    label, most = store.index["label"].iloc[test], max(design.shots)
    for name in label.cat.categories:
        sides = test[label == name], test[label != name]
        if min(map(len, sides)) < most + MIN_QUERY_A_SIDE:
            continue
        for number in range(design.draws):
            shuffled = [rng.permutation(side) for side in sides]
            share = min(1, MAX_QUERY / len(test))
            query = np.concatenate(
                [side[most:][: max(MIN_QUERY_A_SIDE, round(share * len(side)))] for side in shuffled]
            )
            for shots in (0, *design.shots):
                yield Draw(name, shots, number, np.concatenate([side[:shots] for side in shuffled]), query, name)


def _test_sets(store: Store, design: Design, rng: np.random.Generator) -> Iterator[Draw]:
    """A side with fewer labels than asked for gives all that it has."""
    index = store.index
    for region, positive in store.manifest.test_sets.items():
        inside, is_test, is_positive = (
            index["group_0"] == region,
            index["group_1"] == TEST_PART,
            index["label"] == positive,
        )
        sides = [np.flatnonzero(inside & ~is_test & (is_positive == side)) for side in (True, False)]
        for number in range(design.draws if all(map(len, sides)) else 0):
            shuffled = [rng.permutation(side) for side in sides]
            for shots in (0, *design.shots):
                support = np.concatenate([side[:shots] for side in shuffled])
                yield Draw(
                    f"{positive} in {region}", shots, number, support, np.flatnonzero(inside & is_test), positive
                )


def _episodes(store: Store, test: Rows, design: Design, config: TaskConfig, rng: np.random.Generator) -> Iterator[Draw]:
    """Random episodes and, where classes have clusters, as many hard ones."""
    way, most, groups = config.way or 0, max(design.shots), ClassGroups(store, config)
    bounds = class_keys(store.index.iloc[test])
    spare = np.median(list(map(len, rows_by_key(bounds)))) - most if len(test) else 1
    queries = way * int(np.clip(spare, 1, MAX_QUERY_A_CLASS))
    for hard in (False, True):
        update = {"shots": most, "queries": queries, "hard": float(hard), "bounding_box": False}
        tasks = MultiwayTasks(store.index, test, store.schema, config.model_copy(update=update), groups)
        if not tasks.names:
            continue
        for number, task in enumerate(
            rng.choice(len(tasks.names), design.episodes, p=tasks.weights / tasks.weights.sum())
        ):
            support, query = tasks.draw(task, rng)
            for shots in design.shots:
                yield Draw(
                    tasks.names[task],
                    shots,
                    number,
                    support.rows.reshape(way, most)[:, :shots].ravel(),
                    query.rows,
                    hard=hard,
                )


def _forecasts(store: Store, holdout: Holdout, design: Design, rng: np.random.Generator) -> Iterator[Draw]:
    """Each task's latest rows are its labels. Without years, a random half of its rows is scored."""
    index, history, test = store.index, holdout.history, holdout.test
    if "year" in index:
        history = history[np.argsort(-index["year"].to_numpy()[history], kind="stable")]
    else:
        test = rng.permutation(test)
        is_labelled = index["task"].iloc[test].groupby(index["task"], observed=True).cumcount().to_numpy() % 2 == 1
        history, test = test[is_labelled], test[~is_labelled]
    tasks = index["task"].iloc[history]
    rank, has_history = tasks.groupby(tasks, observed=True).cumcount().to_numpy(), index["task"].iloc[test].isin(tasks)
    never_seen = ~index["task"].iloc[test].isin(index["task"].iloc[holdout.seen])
    yield Draw("new tasks", 0, 0, history[:0], test[never_seen])
    for shots in design.shots:
        yield Draw("all tasks", shots, 0, history[rank < shots], test[has_history])
