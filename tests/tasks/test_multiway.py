from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests import tables
from timl_dist.tasks.holdout import hold_out
from timl_dist.tasks.relations import ClassGroups
from timl_dist.tasks.sampler import Sampler
from timl_dist.training.defaults import resolve
from timl_dist.training.plan import make_plan

SEEDS = st.integers(0, 2**31)


def plan_for(store, **settings):
    return make_plan(store, resolve(store, {"model.hidden": [4]} | settings))


def classes_drawn(store, tasks, count, seed):
    """For each episode, its classes in the order of their outputs."""
    rng, label, episodes = np.random.default_rng(seed), store.index["label"].to_numpy(), []
    for task in Sampler(tasks, "random", seed, count, 1).draw(0, np.arange(len(tasks.names)))[0].tasks:
        support, query = tasks.draw(task, rng)
        rows, y = np.concatenate([support.rows, query.rows]), np.concatenate([support.y, query.y])
        assert len(set(rows)) == len(rows)
        episodes.append([name for _, name in sorted(set(zip(y, label[rows], strict=True)))])
        assert len(episodes[-1]) == len(set(episodes[-1])) == len(set(y))
    return episodes


def clusters_in(episode):
    return {name[:-2] for name in episode}


@given(seed=SEEDS, way=st.integers(2, 5))
def test_a_hard_episode_stays_in_one_cluster(clustered_store, seed, way):
    tasks = plan_for(clustered_store, **{"tasks.hard": 1, "tasks.way": way}).tasks
    assert all(len(clusters_in(episode)) == 1 for episode in classes_drawn(clustered_store, tasks, 30, seed))


@given(seed=SEEDS, hard=st.floats(0, 1))
def test_the_mixed_share_is_right(clustered_store, seed, hard):
    episodes = classes_drawn(clustered_store, plan_for(clustered_store, **{"tasks.hard": hard}).tasks, 400, seed)
    by_chance = 8 / 658_008  # of the ways to choose 5 of 40 classes
    count = sum(len(clusters_in(episode)) == 1 for episode in episodes)
    assert stats.binomtest(count, 400, hard + (1 - hard) * by_chance).pvalue > 1e-5


def test_a_random_episode_is_uniform_over_classes_and_outputs(clustered_store):
    episodes = classes_drawn(clustered_store, plan_for(clustered_store).tasks, 3000, 0)
    counts = Counter((output, name) for episode in episodes for output, name in enumerate(episode))
    assert len(counts) == 200
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@given(
    seed=SEEDS,
    held=st.sampled_from([("classes", 7), ("clusters", 2)]),
    by=st.sampled_from(["samples", "classes", "clusters"]),
)
def test_no_test_class_reaches_training_or_validation(clustered_store, seed, held, by):
    store, label = clustered_store, clustered_store.index["label"]
    plan = plan_for(
        store, **{"holdout.by": held[0], "holdout.count": held[1], "holdout.seed": seed, "validation.by": by}
    )
    test = set(label.iloc[hold_out(store, plan.config.holdout, ClassGroups(store, plan.config.tasks)).test])
    assert len(test) == {"classes": 7, "clusters": 10}[held[0]]
    training, validation = (set(label.iloc[rows]) for rows in plan.split[:2])
    assert not test & (training | validation | set(plan.spec.classes))
    assert set().union(*classes_drawn(store, plan.tasks, 50, seed)) <= training
    assert by == "samples" or not training & validation


def test_tasks_are_chosen_near_a_class_or_a_place(clustered_store, crop_store):
    near_class = plan_for(clustered_store, **{"sampler.near_classes": ["3-0"], "sampler.near_share": 0.5})
    assert sorted(near_class.tasks.facts["cluster"]) == ["1", "3", "5", "7"]
    near_place = plan_for(crop_store, **{"sampler.near_position": [36.5, 60.5], "sampler.near_share": 0.15})
    assert {name.split()[2] for name in near_place.tasks.names} == {"west"}


@pytest.mark.parametrize(("hard", "expected"), [(1, {"rice"}), (0, {"rice", "cotton"})])
def test_a_hard_crop_task_takes_its_negatives_from_the_same_group(tmp_path, hard, expected):
    store = tables.imported(tables.crops(), tmp_path, hierarchy="fao")
    tasks = plan_for(store, **{"tasks.hard": hard}).tasks
    support, _ = tasks.draw(tasks.names.index("wheat in north"), np.random.default_rng(0))
    assert set(store.index["label"].iloc[support.rows[~support.y]]) == expected
