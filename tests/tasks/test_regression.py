from dataclasses import replace

import numpy as np
import pandas as pd

from tests import tables
from timl_dist.tasks.config import TaskConfig
from timl_dist.tasks.history import History
from timl_dist.training.defaults import resolve
from timl_dist.training.plan import make_plan


def episodes(tasks):
    rng = np.random.default_rng(0)
    return [(name, *tasks.draw(task, rng)) for task, name in enumerate(tasks.names) for _ in range(5)]


def test_support_is_the_tasks_own_latest_rows_then_its_neighbours():
    rows = [("a", 2001, 0), ("a", 2003, 0), ("a", 2002, 0), ("far", 2002, 5), ("near", 2000, 1), ("near", 2003, 1)]
    facts = pd.DataFrame(rows, columns=["task", "year", "lon"]).assign(lat=0)
    support = History(facts, np.zeros(6), TaskConfig(shots=3, neighbour_weight=0.5)).support(0, 2003)
    assert (list(support.rows), list(support.weight)) == ([2, 0, 4], [1, 1, 0.5])


def test_a_query_is_one_year_and_its_support_is_earlier(yield_store):
    plan, index = make_plan(yield_store, resolve(yield_store, {"method": "timl"})), yield_store.index
    for tasks, years in ((plan.tasks, range(2001, 2011)), (plan.validation, (2011, 2012))):
        for name, support, query in episodes(tasks):
            (year,) = set(index["year"].iloc[query.rows])
            assert year in years
            assert index["year"].iloc[support.rows].max() < year
            assert index["task"].iloc[query.rows[0]] == name


def test_the_kernel_trains_on_any_other_year_but_is_validated_on_forecasts(yield_store):
    plan, year = make_plan(yield_store, resolve(yield_store, {})), yield_store.index["year"].to_numpy()
    for _, support, query in episodes(plan.tasks):
        assert sorted(year[[*support.rows, *query.rows]]) == list(range(2000, 2011))
    assert all(year[support.rows].max() < year[query.rows].min() for _, support, query in episodes(plan.validation))


def test_without_years_whole_tasks_are_held_out(tmp_path):
    store = tables.imported(tables.yields(), tmp_path, replace(tables.YIELD_COLUMNS, year=None))
    plan = make_plan(store, resolve(store, {}))
    seen = []
    for tasks in (plan.tasks, plan.validation):
        drawn = [np.concatenate([support.rows, query.rows]) for _, support, query in episodes(tasks)]
        assert all(len(set(rows)) == len(rows) for rows in drawn)
        seen.append(set(np.concatenate(drawn)))
    assert (len(plan.validation.names), seen[0] & seen[1]) == (4, set())
