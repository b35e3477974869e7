"""Adapts to classes and scores them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, log_expit, softmax

from timl_dist.data import cells
from timl_dist.data.csv_file import Spelling
from timl_dist.data.frames import Samples
from timl_dist.data.tensor_file import Arrays, prefixed, under
from timl_dist.engines.descent import autograd_descent
from timl_dist.errors import listing, require, suggestion
from timl_dist.inference.model import Model
from timl_dist.inference.reading import Table, read_facts, read_table
from timl_dist.inference.saved import Adaptation, Facts, Label
from timl_dist.learners.episode import Batch
from timl_dist.tasks.blocks import tensor
from timl_dist.tasks.metadata import summarise

MAX_CLASSES = 1000


class Classifier(Model):
    """Scores one positive class, or several, each against the rest."""

    def adapt(
        self,
        labelled: Table | None = None,
        *,
        positive: Label | None = None,
        metadata: Mapping[str, Any] | None = None,
        scale: float = 1.0,
        spelling: Spelling | None = None,
    ) -> Self:
        given = read_facts(metadata, self.spec)
        if labelled is None or (isinstance(labelled, pd.DataFrame) and not len(labelled)):
            return self._zero_shot(positive, given)
        reading = read_table(labelled, self.spec, ["label"], self.spec.metadata.roles, scale, spelling)
        usable = reading.samples.index["label"].notna().to_numpy() & reading.has_values
        support = reading.samples.take(usable)
        written = dict(zip(support.index["label"], reading.written["label"][usable].tolist(), strict=True))
        written = {name: _as_label(written[name], name) for name in sorted(written)}
        cells.check_case(list(written), reading.headers["label"])
        require(
            len(written) > 1, f"Adapting needs two classes or more, but the labels are {listing(written) or 'empty'}."
        )
        names, rest = list(written), None
        if positive is not None:
            names = [_find(positive, names, "among the labels")]
            others = [label for name, label in written.items() if name != names[0]]
            rest = others[0] if len(others) == 1 else f"not {names[0]}"
        require(len(names) <= MAX_CLASSES, f"There are {len(names):,} labels, and the limit is {MAX_CLASSES:,}.")
        found = summarise(support.index, np.zeros(len(support), np.intp)).reindex(columns=self.spec.metadata.roles)
        facts = found.drop(columns="label", errors="ignore").astype(object).replace({np.nan: None}).iloc[0].to_dict()
        adaptation = Adaptation(
            support_samples=len(support), facts=facts | given, classes=tuple(map(written.get, names)), rest=rest
        )
        adapted: Arrays = {}
        for number, name in enumerate(names):
            adapted |= prefixed(str(number), self._fit(name, support, adaptation.facts))
        return type(self)(replace(self.saved, adaptation=adaptation, adapted=adapted), self._learner)

    def _zero_shot(self, positive: Label | None, given: Facts) -> Self:
        require(
            "label" in self.spec.metadata.roles and self._learner.reads_metadata,
            "This model was trained without the class as metadata, so it has no zero-shot. Adapt it on labels first.",
        )
        positive = given.get("label") if positive is None else positive
        adaptation = Adaptation(facts=given, classes=self.spec.classes)
        if positive is not None:
            name = _find(
                given.get("label") or positive, list(self.spec.classes), "known from training, so it needs labels"
            )
            adaptation = Adaptation(facts=given | {"label": name}, classes=(positive,), rest=f"not {positive}")
        return type(self)(replace(self.saved, adaptation=adaptation, adapted={}), self._learner)

    @torch.no_grad()
    def _fit(self, name: str, support: Samples, facts: Facts) -> Arrays:
        y = (support.index["label"] == name).to_numpy(np.float32)
        weight = np.where(y, 0.5 / y.sum(), 0.5 / (1 - y).sum()).astype(np.float32)  # balanced, as in training
        x = tensor(self.spec.preparation(support.values))
        config, context = self._learner.config, self._context(pd.DataFrame([{"label": name} | facts]))
        descend = partial(autograd_descent, lr=config.inner_lr, steps=config.adapt_steps)
        weights = self._learner.adapt(
            self._params.backbone, context, Batch(x, tensor(y), tensor(weight), x[:, :0]), descend
        )
        return {key: value.numpy() for key, value in weights.items()}

    def predict(
        self,
        table: Table,
        *,
        positive: Label | None = None,
        metadata: Mapping[str, Any] | None = None,
        scale: float = 1.0,
        spelling: Spelling | None = None,
    ) -> pd.DataFrame:
        adaptation = self.saved.adaptation
        if not adaptation.classes or positive is not None or metadata:
            require(not adaptation.classes, "This model's class and metadata were fixed by `adapt`, so give none here.")
            return self.adapt(positive=positive, metadata=metadata).predict(table, scale=scale, spelling=spelling)
        own = [role for role in self.spec.metadata.roles if role != "label" and role not in adaptation.facts]
        reading = read_table(table, self.spec, [], own, scale, spelling)
        facts = reading.samples.index if own else pd.DataFrame(index=[0])
        logits = np.empty((len(reading.samples), len(adaptation.classes)))
        for number, label in enumerate(adaptation.classes):
            weights = {key: tensor(value) for key, value in under(str(number), self.saved.adapted).items()}
            class_facts = facts.assign(**({"label": _as_text(label)} | adaptation.facts))
            logits[:, [number]] = self._outputs(weights or self._params.backbone, class_facts, reading.samples.values)
        logits[~reading.has_values] = np.nan
        return reading.identified(["id"], _decide(logits, adaptation))


def _decide(logits: np.ndarray, adaptation: Adaptation) -> dict[str, Any]:
    labels, by_class = list(adaptation.classes), {}
    if adaptation.rest is not None:
        probability = expit(logits[:, 0])
        labels, winner = [*labels, adaptation.rest], (probability < 0.5).astype(int)
    else:
        shares = softmax(log_expit(logits), 1)
        probability, winner = shares.max(1), shares.argmax(1)
        by_class = {f"probability_{label}": share for label, share in zip(labels, shares.T, strict=True)}
    prediction = np.array([*labels, np.nan], object)[np.where(np.isnan(probability), -1, winner)]
    return {"probability": probability, "prediction": prediction, **by_class}


def _as_label(value: object, text: str) -> Label:
    """The user's own value where JSON can hold it, so that the label 3 comes back as a number."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float) else text


def _as_text(label: Label) -> str:
    return str(cells.text(pd.Series([str(label)])).fillna("")[0])


def _find(label: Label, names: list[str], where: str) -> str:
    name = _as_text(label)
    (position,) = cells.positions([name], names)
    require(position >= 0, f"The class {name!r} is not {where}. {suggestion(name, names)}")
    return names[position]
