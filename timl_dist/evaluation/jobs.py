"""One method, seed and fold: train if the method does, then score it on the fold's draws."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import f1_score, roc_auc_score, root_mean_squared_error
from threadpoolctl import threadpool_limits
from upath import UPath

from timl_dist import api
from timl_dist.data.files import as_path, write_bytes
from timl_dist.data.store import Store
from timl_dist.errors import InputError, RunError
from timl_dist.evaluation.design import Design, Fold
from timl_dist.evaluation.draws import Draw, make_draws
from timl_dist.evaluation.predictors import Baselines, Predictor, from_model
from timl_dist.inference.classifier import Classifier
from timl_dist.inference.model import Model
from timl_dist.inference.regressor import Regressor
from timl_dist.inference.saved import Saved
from timl_dist.tasks.config import TaskConfig
from timl_dist.tasks.holdout import Holdout, hold_out
from timl_dist.tasks.relations import ClassGroups
from timl_dist.training.config import Settings
from timl_dist.training.events import OnEvent

SCORES, RUN = "scores.json", "run"


@dataclass(frozen=True)
class Job:
    design: Design
    tasks: TaskConfig
    """The kind of episode that every method is tested on."""
    out: str
    method: str
    seed: int
    fold: Fold

    def __str__(self) -> str:
        return f"{self.method}, seed {self.seed}, {self.fold.name}"

    @property
    def folder(self) -> UPath:
        """Names are the user's text, so a hash keeps them apart once they are made safe for a path."""
        readable = re.sub(r"\W+", "-", str(self), flags=re.ASCII)[:80]
        return as_path(self.out) / "jobs" / f"{readable}-{hashlib.sha256(str(self).encode()).hexdigest()[:8]}"

    @property
    def settings(self) -> Settings | None:
        settings = self.design.training(self.method)
        holdout = {f"holdout.{key}": value for key, value in self.fold.holdout.model_dump().items()}
        return None if settings is None else settings | holdout | {"train.seed": self.seed}

    def holdout(self, store: Store) -> Holdout:
        return hold_out(store, self.fold.holdout, ClassGroups(store, self.tasks))

    def run(self, tags: Mapping[str, str], on_event: OnEvent | None = None) -> "Job":
        store = Store(self.design.store)
        holdout = self.holdout(store)
        try:
            with threadpool_limits(1):
                predict = self._predictor(store, Baselines(store, holdout.seen, self.seed), tags, on_event)
                scores = [
                    row
                    for draw in make_draws(store, holdout, self.design, self.tasks)
                    for row in _scored(store, draw, predict)
                ]
        except (InputError, RunError) as error:
            raise type(error)(f"{self}: {error}") from None
        write_bytes(self.folder / SCORES, json.dumps(scores).encode())
        return self

    def model(self) -> Model:
        """Without the checks of `load`: the job has run its code already, and may have batch statistics."""
        saved = Saved.read(self.folder / RUN)
        return (Regressor if saved.spec.table.target else Classifier)(saved)

    def scores(self) -> pd.DataFrame:
        about = {"method": self.method, "seed": self.seed, "fold": self.fold.name}
        return pd.DataFrame([about | row for row in json.loads((self.folder / SCORES).read_bytes())])

    def _predictor(
        self, store: Store, baselines: Baselines, tags: Mapping[str, str], on_event: OnEvent | None
    ) -> Predictor:
        if self.settings is None:
            return baselines.named(self.method)
        api.train(
            store.location,
            self.folder / RUN,
            settings=self.settings,
            tags={**tags, "mlflow.runName": str(self)},
            on_event=on_event,
        )
        model = self.model()
        if self.method == "deep-gp" and isinstance(model, Regressor):
            return baselines.deep_gp(model)
        return from_model(model, store)


def _scored(store: Store, draw: Draw, predict: Predictor) -> Iterator[dict[str, Any]]:
    if (answers := predict(draw)) is not None:
        about = {"task": draw.task, "shots": draw.shots, "draw": draw.number, "hard": draw.hard}
        for metric, value in _metrics(store.index.iloc[draw.query], draw, answers).items():
            yield about | {"metric": metric, "value": float(value)}


def _metrics(query: pd.DataFrame, draw: Draw, answers: NDArray[Any]) -> dict[str, float]:
    if "target" in query:
        forecast, *ends = answers.reshape(len(answers), -1).T
        coverage = {"coverage": query["target"].between(*ends).mean()} if ends else {}
        return {"rmse": root_mean_squared_error(query["target"], forecast)} | coverage
    if draw.positive is None:
        return {"accuracy": np.mean(np.asarray(query["label"], object) == answers)}
    y = np.asarray(query["label"] == draw.positive)
    return {"auc": roc_auc_score(y, answers), "f1": f1_score(y, answers >= 0.5), "brier": np.mean((answers - y) ** 2)}
