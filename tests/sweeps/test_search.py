"""The space, the proposals and the scheduler, without a cluster."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

import timl_dist as timl
from tests.examples import ROOT
from tests.tables import SMALL
from timl_dist.engines import batched
from timl_dist.sweeps.book import Book, Trial
from timl_dist.sweeps.proposals import propose
from timl_dist.sweeps.space import Design, Space
from timl_dist.sweeps.tuner import BookScheduler
from timl_dist.tasks.sampler import Shard
from timl_dist.training.run import Run
from timl_dist.training.worker import Worker


def book_of(store, space, **design):
    design = Design(**{"store": store.location, "space": space, "settings": SMALL} | design)
    return Book(Path("sweep"), Space.of(design, store), "fingerprint")


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"space": {"train.lrr": [1]}}, "Did you mean 'train.lr'"),
        ({"space": {"train.lr": [0.1, -1]}}, "train.lr cannot be -1"),
        ({"space": {"train.lr": 0.1}}, "must be a list, or a range"),
        ({"space": {"train.lr": {"low": 0, "high": 1, "log": True}}}, "above 0 for a log scale"),
        ({"space": {"train.lr": {"low": 0.1, "hihg": 1}}}, "Did you mean 'high'"),
        ({"space": {"validation.share": [0.1, 0.2]}}, "different tests"),
        ({"space": {"method": ["timl", "pretrain"]}}, "another test"),
        ({"space": {"train.lr": {"low": 0.1, "high": 1}}, "search": "grid"}, "A grid needs a list"),
        ({"space": {"train.lr": [0.1]}, "settings": {"validation.share": 0}}, "hold none out"),
        ({"space": {"train.lr": [0.1]}, "workers_per_trial": 5}, "train.shards is only 4"),
        ({"space": {"train.lr": [0.1]}, "trails": 2}, "Did you mean 'trials'"),
    ],
)
def test_a_mistake_is_met_before_anything_starts(crop_store, design, message, tmp_path):
    with pytest.raises(timl.InputError, match=message):
        timl.sweep(design, "sweep", store=crop_store.location)
    assert not list(tmp_path.iterdir())


def test_every_trial_is_validated_on_the_same_episodes(crop_store):
    space = {"tasks.shots": [2, 10], "tasks.cell_degrees": [0.5, 2], "train.seed": [0, 1], "method": ["timl", "maml"]}
    book, blocks = book_of(crop_store, space), []
    for position in (0, 1):
        settings = book.shared | book.values(Trial(number=0, draws=dict.fromkeys(space, position)))
        worker = Worker(Run(crop_store.location, "run", settings).plan)
        assert worker.episodes.tasks.support_rows == 2 * settings["tasks.shots"]
        blocks.append(worker.validation.pick(worker.validation_blocks[0], np.random.default_rng(0)).rows)
    np.testing.assert_array_equal(*blocks)


def test_trials_that_differ_in_rates_share_compiled_code(crop_store, monkeypatch):
    monkeypatch.setattr(batched, "compiled", lambda function: function)
    monkeypatch.setattr(batched, "_compiled", {})
    gradients = []
    for compile, rate in ((True, 0.3), (True, 0.01), (False, 0.01)):
        run = Run(crop_store.location, "run", SMALL | {"learner.inner_lr": rate, "train.compile": compile})
        gradients.append(Worker(run.plan).run(run.plan.initial, [Shard(0, 0, np.arange(8))])[0, 1].gradient)
    assert len(batched._compiled) == 1
    assert not np.allclose(gradients[0], gradients[1])
    np.testing.assert_array_equal(gradients[1], gradients[2])


def test_a_grid_has_each_point_once(crop_store):
    book = book_of(crop_store, {"model": {"hidden": [[8], [8, 8]]}, "train.lr": [0.1, 0.2, 0.3]}, search="grid")
    for _ in range(book.space.trials):
        book.trials.append(propose(book))
    assert len({str(book.values(trial)) for trial in book.trials}) == len(book.trials) == 6


def test_optuna_moves_towards_good_values_and_random_search_does_not(crop_store):
    distance = {}
    for search in ("optuna", "random"):
        space = {"train.lr": {"low": 1e-5, "high": 1, "log": True}, "forget.window": {"low": 1, "high": 9}}
        book = book_of(crop_store, space, search=search)
        for _ in range(40):
            book.trials.append(trial := propose(book))
            trial.state, trial.scores = "finished", [(6, -abs(math.log10(trial.draws["train.lr"] / 1e-4)))]
            assert type(book.values(trial)["forget.window"]) is int
        distance[search] = -np.median([trial.score for trial in book.trials[20:]])
    assert distance["optuna"] < distance["random"] / 2


def test_asha_waits_two_windows_and_remembers_its_rungs_on_a_resume(crop_store):
    settings = SMALL | {"train.steps": 1000, "validation.every": 10}
    book = book_of(crop_store, {"forget.window": [2, 5]}, settings=settings)
    epoch = math.ceil(len(Run(crop_store.location, "run", settings).plan.tasks.names) / 8)
    rung = book.space.first_rung
    assert 2 * 5 * epoch <= rung < 2 * 5 * epoch + 10
    for number, score in enumerate([0.6, 0.7, 0.8, 0.9]):
        book.trials.append(Trial(number=number, draws={}, scores=[(rung, score), (2 * rung, score + 0.05)]))

    def decisions(score):
        scheduler, trial = BookScheduler(book), SimpleNamespace(config={"number": 9})
        scheduler.on_trial_add(None, trial)
        return [
            scheduler.on_trial_result(None, trial, {"step": step, "goodness": score})
            for step in (rung - 10, rung, 2 * rung)
        ]

    assert decisions(0.79)[:2] == ["CONTINUE", "STOP"]  # above the median, but not in the best third
    assert decisions(0.81) == ["CONTINUE", "CONTINUE", "STOP"]
    assert decisions(0.86) == ["CONTINUE"] * 3


@pytest.mark.parametrize("name", ["crops", "yield", "omniglot"])
def test_the_shipped_sweeps_search_forgetting_and_both_rates(name, crop_store, yield_store, clustered_store):
    store = {"crops": crop_store, "yield": yield_store, "omniglot": clustered_store}[name]
    design = Design(**yaml.safe_load((ROOT / f"tuning/{name}.yaml").read_text()))
    design.settings.pop("augment.rotate", None)
    space = Space.of(design, store)
    assert set(space.dimensions) == {"forget.threshold", "forget.window", "learner.inner_lr", "train.lr"}
