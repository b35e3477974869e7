"""Adapts to classes and scores them."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, log_expit, logit, softmax

from timl_dist.data import cells
from timl_dist.data.frames import Rows, Samples
from timl_dist.data.tensor_file import Arrays, prefixed, under
from timl_dist.engines.descent import autograd_descent
from timl_dist.errors import InputError, cell, listing, require, suggestion
from timl_dist.inference.model import DIVERGED, Model, computing
from timl_dist.inference.reading import Read
from timl_dist.inference.saved import Adaptation, Facts, Label
from timl_dist.learners.episode import Batch
from timl_dist.learners.learner import Context
from timl_dist.tasks.blocks import one_hot
from timl_dist.tasks.metadata import summarise
from timl_dist.tasks.task_set import MAX_SUPPORT

MAX_CLASSES = 1000


class Decision(NamedTuple):
    probability: np.ndarray
    """Of the positive class, or without one, of the winner."""
    winner: np.ndarray
    shares: np.ndarray


class Classifier(Model):
    """Scores one positive class, or several: at once if it was trained N-way, and otherwise each against the rest."""

    def _adapt(self, read: Read | None, positive: Label | None, asked: Adaptation) -> tuple[Adaptation, Arrays]:
        if read is None:
            return self._zero_shot(positive, asked.facts).model_copy(update={"share": asked.share}), {}
        reading = read(["label"], self.spec.metadata.roles)
        usable = reading.samples.index["label"].notna().to_numpy() & reading.has_values
        support = reading.samples.take(usable)
        written = dict(zip(support.index["label"], pd.Series(reading.written["label"][usable]).tolist(), strict=True))
        written = {name: _as_label(written[name], name) for name in sorted(written)}
        cells.check_case(list(written), reading.headers["label"])
        require(
            len(written) > 1,
            f"Adapting needs two classes or more, but the labels are {cell(listing(written), 'all alike') or 'empty'}.",
        )
        names, rest = list(written), None
        if positive is not None:
            names = [_find(positive, names, "among the labels")]
            others = [label for name, label in written.items() if name != names[0]]
            rest = others[0] if len(others) == 1 else f"not {names[0]}"
        require(len(names) <= MAX_CLASSES, f"There are {len(names):,} labels, and the limit is {MAX_CLASSES:,}.")
        found = summarise(support.index, np.zeros(len(support), np.intp)).iloc[0].to_dict()
        facts = {role: None if pd.isna(found.get(role)) else found[role] for role in self._place_roles}
        fixed = {"facts": facts | asked.facts, "classes": tuple(map(written.get, names)), "rest": rest}
        adaptation = asked.model_copy(update={"support_samples": len(support), **fixed})
        adapted: Arrays = {}
        for number, classes in enumerate([names] if self._is_multiway else [[name] for name in names]):
            adapted |= prefixed(str(number), self._fit(classes, support, adaptation))
        require(all(np.isfinite(array).all() for array in adapted.values()), DIVERGED)
        return adaptation, adapted

    def _zero_shot(self, positive: Label | None, given: Facts) -> Adaptation:
        self._require_zero_shot()
        if (positive := given.get("label") if positive is None else positive) is None:
            require(len(self.spec.classes) > 1, "Name the positive class.")
            return Adaptation(facts=given, classes=self.spec.classes)
        name = _find(given.get("label") or positive, list(self.spec.classes), "known from training, so it needs labels")
        return Adaptation(facts=given | {"label": name}, classes=(positive,), rest=f"not {positive}")

    @property
    def _is_multiway(self) -> bool:
        return self.spec.blueprint.objective == "multiclass"

    @property
    def _place_roles(self) -> list[str]:
        return [role for role in self.spec.metadata.roles if role != "label"]

    @computing
    def _fit(self, names: list[str], support: Samples, adaptation: Adaptation) -> Arrays:
        """The context and adapted weights that tell these classes apart, and from the rest if there is one."""
        learner, way = self._learner, max(2, len(names))
        y = pd.Index(names).get_indexer(support.index["label"]) % way
        if learner.config.kind == "kernel":
            kept = np.concatenate([_spread_over(np.flatnonzero(y == side)) for side in range(way)])
            support, y = support.take(kept), y[kept]
        weight = (1 / (way * np.bincount(y)[y])).astype(np.float32)  # balanced, as in training
        answers, weights = one_hot(y, way) if self._is_multiway else one_hot(1 - y, 1), self._params.backbone
        batch = Batch.plain(*map(self._tensor, (self._prepare(support), answers, weight)))
        if self.spec.tasks.pooled:
            weights = weights | {name: torch.zeros_like(value) for name, value in learner.head(weights).items()}
        is_unbounded = learner.config.kind != "gradient" and learner.config.film != "support"
        require(
            not self._is_multiway or is_unbounded or way <= self.spec.blueprint.outputs,
            f"There are {way} labels, but this model tells at most {self.spec.blueprint.outputs} apart. "
            "Name a positive class, or train with a larger tasks.way.",
        )
        metadata = self.spec.metadata.encode(pd.DataFrame([{"label": name} | adaptation.facts for name in names]))
        context = self._context(metadata.mean(0, keepdims=True), batch)
        adapted = learner.adapt(
            weights, context, batch, partial(autograd_descent, learner.config, self._steps(adaptation))
        )
        arrays = prefixed("weights", {key: value.numpy(force=True) for key, value in adapted.items()})
        return arrays | {name: value.numpy(force=True) for name, value in context._asdict().items()}

    def _predict(self, read: Read, positive: Label | None, given: Facts) -> pd.DataFrame:
        adaptation = self.saved.adaptation
        require(positive is None or not adaptation.classes, "`adapt` fixed this model's class, so give none here.")
        adaptation = (
            adaptation.model_copy(update={"facts": given}) if adaptation.classes else self._zero_shot(positive, given)
        )
        reading = read([], [role for role in self._place_roles if role not in given])
        count, has_values = len(reading.samples), reading.has_values
        probability, winner = np.full(count, np.nan), np.full(count, -1)
        shares = np.full((count, len(adaptation.classes) * (adaptation.rest is None)), np.nan)
        if len(samples := reading.samples.take(has_values)):
            probability[has_values], winner[has_values], found = self.decide(samples, adaptation)
            shares[has_values] = found[:, : shares.shape[1]]
        results = {"probability": probability, "prediction": np.array([*_names(adaptation), np.nan], object)[winner]}
        results |= {f"probability_{label}": share for label, share in zip(adaptation.classes, shares.T, strict=False)}
        return reading.identified(["id", "season"], results)

    @property
    def class_names(self) -> list[Label]:
        """Those that an adapted model tells apart. With a positive class, it and then the rest."""
        return _names(self.saved.adaptation)

    def decide(self, samples: Samples, adaptation: Adaptation | None = None) -> Decision:
        """For samples that have values, in the model's own layout."""
        adaptation = adaptation or self.saved.adaptation
        logits = self._logits(samples, adaptation)
        if adaptation.rest is None:
            shares = softmax(logits[:, : len(adaptation.classes)] if self._is_multiway else log_expit(logits), 1)
            return Decision(shares.max(1), shares.argmax(1), shares)
        odds = logits[:, 0] - (logits[:, 1] if self._is_multiway else 0) + logit(adaptation.share or 0.5)
        return Decision(probability := expit(odds), (odds < 0).astype(np.intp), probability[:, None])

    def _logits(self, samples: Samples, adaptation: Adaptation) -> np.ndarray:
        outputs = []
        for number, label in enumerate(adaptation.classes[: 1 if self._is_multiway else None]):
            if arrays := {key: self._tensor(value) for key, value in under(str(number), self.saved.adapted).items()}:
                outputs.append(
                    self._outputs(
                        under("weights", arrays), Context(*(arrays[name] for name in Context._fields)), samples
                    )
                )
            else:
                outputs.append(
                    self._outputs(self._params.backbone, {"label": _as_text(label)} | adaptation.facts, samples)
                )
        return np.hstack(outputs, dtype=float)


def _spread_over(rows: Rows) -> Rows:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_SUPPORT)).round().astype(np.intp)]


def _names(adaptation: Adaptation) -> list[Label]:
    return [*adaptation.classes, *([] if adaptation.rest is None else [adaptation.rest])]


def _as_label(value: object, text: str) -> Label:
    """The user's own value where JSON can hold it, so that the label 3 comes back as a number."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float) else text


@lru_cache(MAX_CLASSES, typed=True)
def _as_text(label: Label) -> str:
    return str(cells.text(pd.Series([str(label)])).fillna("")[0])


def _find(label: Label, names: list[str], where: str) -> str:
    name = _as_text(label)
    (position,) = cells.positions([name], names)
    if position < 0:
        raise InputError(f"The class {name[:60]!r} is not {where}. {cell(suggestion(name, names), '')}".strip())
    return names[position]
