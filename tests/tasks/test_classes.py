import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import haversine_distances

from tests import tables
from timl_dist.tasks.classes import ClassTasks
from timl_dist.tasks.config import TaskConfig
from timl_dist.tasks.relations import ClassGroups
from timl_dist.training.defaults import resolve
from timl_dist.training.plan import make_plan


def tasks_of(store, **settings):
    return ClassTasks(
        store.index, np.arange(len(store)), store.schema, config := TaskConfig(**settings), ClassGroups(store, config)
    )


def rows_of(tasks):
    return np.unique(np.concatenate([scope.rows for scope in tasks.scopes]))


def test_tasks_are_those_that_pandas_counts(crop_store):
    table, enough, too_small = tables.crops(), 0, 0
    for scope in (["region"], ["region", table["lat"] // 0.5, table["lon"] // 0.5]):
        for _, rows in table.groupby(scope):
            counts = rows["crop"].value_counts()
            fits = (counts >= 14) & (len(rows) - counts >= 14)
            enough, too_small = enough + fits.sum(), too_small + (~fits).sum()
    tasks = tasks_of(crop_store)
    assert (len(tasks.names), tasks.too_small) == (enough, too_small)
    assert too_small > 0


def test_an_episode_is_balanced_in_scope_and_draws_no_row_twice(crop_store):
    tasks, index, rng = tasks_of(crop_store), crop_store.index, np.random.default_rng(0)
    for task, name in enumerate(tasks.names):
        support, query = tasks.draw(task, rng)
        rows, y = np.concatenate([support.rows, query.rows]), np.concatenate([support.y, query.y])
        assert (len(set(rows)), sum(support.y), sum(query.y)) == (28, 10, 4)
        crop, _, region = name.split()[:3]
        assert list(index["label"].iloc[rows] == crop) == list(y)
        assert set(index["group_0"].iloc[rows]) == {region}


def test_a_bounding_box_takes_in_other_groups_rows(tmp_path):
    table = tables.crops(60, regions=("inner", "outer"))
    table.loc[table["region"] == "outer", "lat"] = np.linspace(29, 32, 60)
    store = tables.imported(table, tmp_path)
    plain, boxed = (tasks_of(store, bounding_box=box, cell_degrees=90) for box in (False, True))
    assert [len(scope.rows) for scope in plain.scopes] == [60, 60]
    assert all(len(scope.rows) > 70 for scope in boxed.scopes)


@pytest.mark.parametrize("seed", range(3))
def test_validation_shares_no_row_or_place_with_training(tmp_path, seed):
    table = tables.crops()
    twins = table.assign(field="twin" + table["field"], region="overlap", lat=table["lat"] + 0.0005)
    on_border = table.assign(
        field="edge" + table["field"], lon=60.5 + 0.0003 * (table.index % 2 * 2 - 1), lat=30 + table.index // 2 / 70
    )
    store = tables.imported(pd.concat([table, twins, on_border]), tmp_path)
    plan = make_plan(store, resolve(store, {"validation.seed": seed, "tasks.bounding_box": True}))
    points = np.radians(store.index[["lat", "lon"]].to_numpy())
    assert haversine_distances(points[rows_of(plan.tasks)], points[rows_of(plan.validation)]).min() * 6_371_000 > 100
    assert 0.05 <= len(plan.split.validation) / len(store) <= 0.17
    assert len(plan.split.training) + len(plan.split.validation) < len(store)
    np.testing.assert_allclose(
        plan.spec.preparation.mean[0], np.nanmean(store.read(plan.split.training)[:, ::2], dtype=float)
    )
