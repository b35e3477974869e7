"""Forecasts a number, with each task adapted to its own labelled rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from timl_dist.data import cells
from timl_dist.data.frames import Rows, Samples, Values
from timl_dist.data.preparation import TargetScale
from timl_dist.data.tensor_file import Arrays
from timl_dist.engines.engine import Engine, build_engine
from timl_dist.errors import InputError, cell, require
from timl_dist.inference.model import DIVERGED, Model, computing
from timl_dist.inference.reading import Read, Reading
from timl_dist.inference.saved import CALIBRATED_LABELS, Adaptation, Facts, Label
from timl_dist.learners.episode import moved
from timl_dist.tasks.blocks import pad, without_dropout
from timl_dist.tasks.history import History
from timl_dist.tasks.task_set import Pick, rows_by_key

MAX_SPREADS = 100
"""How far from the training mean a target or a forecast can be and still be believed."""
ROWS_PER_BLOCK = 4096
EPISODES_PER_BLOCK = 128


class Forecast(NamedTuple):
    task: int
    support: Pick
    rows: Rows


class Regressor(Model):
    """An adapted one keeps its labelled rows, since which of them a forecast may use depends on its year."""

    def _adapt(self, read: Read | None, positive: Label | None, asked: Adaptation) -> tuple[Adaptation, Arrays]:
        self._refuse_class(positive)
        if read is None:
            return asked, {}
        needed = ["target", "task", *self._year]
        reading = read(needed, ["lat", "lon", *self.spec.metadata.roles])
        support = reading.samples.take(
            reading.samples.index[needed].notna().all(axis=1).to_numpy() & reading.has_values
        )
        require(len(support), f"No row has values and all of {', '.join(reading.headers[role] for role in needed)}.")
        self._check_years(support.index)
        cells.check_case(support.index["task"].unique(), reading.headers["task"])
        y = self._scale.standardise(support.index)
        require(
            np.abs(y).max() < MAX_SPREADS,
            f"{reading.headers['target']!r} reaches "
            f"{cell(support.index['target'].iloc[np.abs(y).argmax()], 'far out')}, "
            f"but was {self._scale.mean:.4g} +- {self._scale.spread:.3g} in training. Is it in other units?",
        )
        facts = support.index.drop(columns=["id", "target"], errors="ignore").astype(object)
        history = facts.where(facts.notna(), None).to_dict("list")
        adaptation = asked.model_copy(update={"support_samples": len(support), "history": history})
        return adaptation, {"x": self._prepare(support), "y": y.astype(np.float32)}

    def _predict(self, read: Read, positive: Label | None, given: Facts) -> pd.DataFrame:
        self._refuse_class(positive)
        reading = read([*self._year, *["task"] * bool(self.saved.adapted)], ["task", *self.spec.metadata.roles])
        samples = reading.samples
        self._check_years(samples.index)
        outputs, zero_shot = np.empty(len(samples), np.float32), np.ones(len(samples), bool)
        labels = np.zeros(len(samples))
        for block in _blocks(self._forecasts(reading)):
            rows = np.concatenate([forecast.rows for forecast in block])
            outputs[rows], zero_shot[rows] = self._adapted_outputs(block, samples), False
            for forecast in block:
                labels[forecast.rows] = np.sum(forecast.support.weight)
        if zero_shot.any():
            self._require_zero_shot()
            outputs[zero_shot] = self._outputs(self._params.backbone, given, samples.take(zero_shot))[:, 0]
        require((np.abs(outputs) < MAX_SPREADS).all(), DIVERGED)
        prediction = np.where(reading.has_values, self._scale.restore(outputs, samples.index), np.nan)
        margin = np.interp(labels, CALIBRATED_LABELS, self.spec.margins)
        results = {"prediction": prediction, "lower": prediction - margin, "upper": prediction + margin}
        return reading.identified(["id", "season", "task", "year"], results)

    @computing
    def last_hidden_layer(self, samples: Samples) -> Values:
        """What the head is given, with no adaptation: (samples, width)."""
        backbone, seen = self._learner.backbone, []
        with backbone.get_submodule(backbone.head_name).register_forward_pre_hook(
            lambda _, given: seen.append(given[0].cpu())
        ):
            self._outputs(self._params.backbone, {}, samples)
        return np.concatenate(seen)

    @property
    def _year(self) -> list[str]:
        return ["year"] if self.spec.table.year else []

    @property
    def _scale(self) -> TargetScale:
        assert self.spec.preparation.target
        return self.spec.preparation.target

    def _refuse_class(self, positive: Label | None) -> None:
        require(positive is None, f"This model forecasts {self.spec.table.target!r}, so it takes no positive class.")

    def _check_years(self, index: pd.DataFrame) -> None:
        for year in index["year"][(index["year"] - self._scale.middle_year).abs() > 100][:1] if self._year else ():
            which = cell(f"The year {year:g}", "A year")
            raise InputError(f"{which} is far from those of training, around {self._scale.middle_year:.0f}.")

    @cached_property
    def _engine(self) -> Engine:
        return build_engine("serial" if self.spec.blueprint.source else "batched", self._learner)

    @cached_property
    def _history(self) -> History:
        return History(pd.DataFrame(self.saved.adaptation.history), self.saved.adapted["y"], self.spec.tasks)

    @cached_property
    def _task_metadata(self) -> Values:
        return self.spec.metadata.encode(self._history.facts.assign(**self.saved.adaptation.facts))

    def _forecasts(self, reading: Reading) -> list[Forecast]:
        """The rows of each task and year that `adapt` saw the task of, with their support."""
        if not self.saved.adapted:
            return []
        index = reading.samples.index
        tasks = cells.positions(index["task"], self._history.names)
        years = index["year"].to_numpy() if self._year else np.zeros(len(index))
        keys = pd.DataFrame({"task": tasks, "year": years})[tasks >= 0]
        return [
            Forecast(tasks[rows[0]], self._history.support(tasks[rows[0]], years[rows[0]]), part)
            for rows in (rows_by_key(keys) if len(keys) else ())
            for part in np.split(rows, range(ROWS_PER_BLOCK, len(rows), ROWS_PER_BLOCK))
        ]

    @computing
    def _adapted_outputs(self, block: list[Forecast], samples: Samples) -> Values:
        support = pad([forecast.support for forecast in block], max(1, *(len(f.support.rows) for f in block)), 0)
        query = pad([Pick(forecast.rows, 0, 1) for forecast in block], max(len(f.rows) for f in block), 0)
        x = self._prepare(samples.take(query.rows.ravel())).reshape(*query.rows.shape, -1)
        episodes = without_dropout(
            self._task_metadata[[forecast.task for forecast in block]],
            (self.saved.adapted["x"][support.rows], support.y, support.weight),
            (x, query.y, query.weight),
        )
        outputs = self._engine.outputs(self._flat, moved(episodes, self.device), self._steps(self.saved.adaptation))
        return outputs.numpy(force=True)[query.weight > 0, 0]


def _blocks(forecasts: list[Forecast]) -> Iterator[list[Forecast]]:
    """Puts forecasts of like size together, so that little of a block is padding."""

    def size(forecast: Forecast) -> int:
        return max(len(forecast.rows), len(forecast.support.rows))

    forecasts, start = sorted(forecasts, key=size, reverse=True), 0
    while start < len(forecasts):
        count = min(EPISODES_PER_BLOCK, max(1, ROWS_PER_BLOCK // size(forecasts[start])))
        yield forecasts[start : start + count]
        start += count
