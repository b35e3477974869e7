"""Each learner on a small problem that only its own mechanism solves, beside one that lacks it."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import timl_dist as timl
from tests.running import trained

QUICK = {
    "model.hidden": [32, 32],
    "model.dropout": 0,
    "model.encoder_dropout": 0,
    "train.steps": 200,
    "train.episodes_per_step": 16,
    "train.shards": 1,
    "train.lr": 0.01,
    "train.compile": False,
    "validation.share": 0,
}


def lines(tasks, seed):
    """y is x or -x, and only the task's kind says which."""
    rng, task = np.random.default_rng(seed), np.arange(tasks).repeat(40)
    x, sign = rng.uniform(-1, 1, len(task)), 1 - 2 * (task % 2)
    return timl.Arrays(x, sign * x, {"task": task + 1000 * seed, "kind": np.where(sign > 0, "rising", "falling")})


def rows(arrays, chosen):
    return timl.Arrays(arrays.x[chosen], arrays.y[chosen], {name: v[chosen] for name, v in arrays.metadata.items()})


def error_on_lines(settings, labels):
    """As a share of y's spread, so 1 is no better than a constant."""
    trained(timl.import_arrays(lines(20, 0), "store"), "run", QUICK | settings)
    new, is_labelled = lines(10, 1), np.arange(400) % 40 < 10
    model = timl.load("run").adapt(rows(new, is_labelled) if labels else None)
    forecast = model.predict(rows(new, ~is_labelled))["prediction"]
    return root_mean_squared_error(new.y[~is_labelled], forecast) / new.y.std()


@pytest.mark.parametrize(
    ("method", "solves"), [("timl", True), ("no-encoder", True), ("maml", False), ("shuffled-metadata", False)]
)
def test_only_metadata_solves_a_task_zero_shot(method, solves):
    error = error_on_lines({"method": method, "tasks.zero_shot": 0.3}, labels=False)
    assert error < 0.3 if solves else error > 0.9


@pytest.mark.parametrize(("method", "solves"), [("mmaml", True), ("maml", False)])
def test_only_film_from_the_support_solves_a_task_with_no_inner_step(method, solves):
    error = error_on_lines({"method": method, "learner.inner_steps": 0, "learner.adapt_steps": 0}, labels=True)
    assert error < 0.3 if solves else error > 0.9


def blobs(classes, seed, places=2):
    """A class shows in two values of ten: the first two in one place, and the next two in the other."""
    rng, label = np.random.default_rng(seed), np.arange(classes).repeat(12)
    x, place = rng.normal(size=(len(label), 10)), label % places
    centres = rng.normal(size=(classes, 2))[label] + rng.normal(0, 0.03, (len(label), 2))
    x[np.arange(len(x))[:, None], 2 * place[:, None] + [0, 1]] = centres
    return timl.Arrays(x, label + 1000 * seed, {"place": np.array(["here", "there"])[place]})


def accuracy_on_new_blobs(settings, way=5, places=2):
    result, _ = trained(
        timl.import_arrays(blobs(400, 0, places), "store", overwrite=True), tempfile.mkdtemp(dir="."), QUICK | settings
    )
    model, new, right = timl.load(result.out), blobs(400, 1, places), []
    for first in (n for n in range(400 - 2 * way) if n % (2 * way) < 2):
        episode = np.isin(new.y - 1000, first + 2 * np.arange(way))
        is_labelled = np.arange(len(new.y)) % 12 == 0
        answers = model.adapt(rows(new, episode & is_labelled)).predict(new.x[episode & ~is_labelled])
        right.append(np.mean(answers["prediction"] == new.y[episode & ~is_labelled]))
    return np.mean(right)


@pytest.mark.parametrize(
    ("method", "solves"), [("maml", True), ("anil", True), ("first-order", True), ("scratch", False)]
)
def test_only_a_meta_learned_start_finds_the_two_values_from_one_label(method, solves):
    steps = {"learner.inner_steps": 2, "learner.adapt_steps": 5, "learner.inner_lr": 0.2}
    accuracy = accuracy_on_new_blobs({"method": method} | (steps if solves else {"train.steps": 0}), places=1)
    assert accuracy > 0.7 if solves else accuracy < 0.5


def test_protonet_learns_a_metric_and_metadata_switches_it():
    """Unmodulated, one metric must serve both places, so two of its four values are always noise."""
    untrained, plain, modulated = (
        accuracy_on_new_blobs({"method": name, "train.steps": steps})
        for name, steps in (("protonet", 0), ("protonet", 200), ("timl-protonet", 200))
    )
    assert untrained + 0.05 < plain < 0.65
    assert modulated > 0.85


def test_protonet_takes_more_classes_than_it_was_trained_on():
    assert accuracy_on_new_blobs({"method": "timl-protonet"}, way=8) > 0.75


def test_anil_moves_the_head_alone():
    trained(timl.import_arrays(blobs(20, 0), "store"), "run", {"method": "anil"})
    saved = timl.load("run").adapt(blobs(3, 1)).saved
    moved = [
        name
        for name, value in saved.weights.items()
        if (saved.adapted[name.replace("backbone.", "0/weights/")] != value).any()
    ]
    assert sorted(moved) == ["backbone.head.bias", "backbone.head.weight"]
    with pytest.raises(timl.InputError, match="at most 5"):
        timl.load("run").adapt(blobs(6, 1))


def test_pre_training_finds_what_two_labels_cannot():
    """Crop against non-crop is the sign of a product of two values, among eight that are noise."""
    x = np.random.default_rng(0).normal(size=(3000, 10))
    table = pd.DataFrame(x).add_prefix("v").assign(crop=np.where(x[:, 0] * x[:, 1] > 0, "wheat", "non_crop"))
    table[:2500].to_csv("table.csv", index=False)
    store, right = timl.import_table("table.csv", "store", timl.Columns(label="crop", features=["v*"])), {}
    for method, steps in (("pretrain", 200), ("scratch", 0)):
        trained(store, method, QUICK | {"method": method, "train.steps": steps})
        model = timl.load(method).adapt(table[2500:].groupby("crop").head(3), positive="wheat")
        right[method] = np.mean(model.predict(table[2500:])["prediction"].to_numpy() == table["crop"][2500:].to_numpy())
    assert right["scratch"] < 0.65 < 0.85 < right["pretrain"]
