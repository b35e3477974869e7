"""Answers requests to an MLflow model. MLflow finds this module by the name in the model's MLmodel file."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from timl_dist.data import cells, frames
from timl_dist.data.arrays import Arrays
from timl_dist.data.schema import fold
from timl_dist.data.spelling import Spelling
from timl_dist.errors import InputError, discreetly, require
from timl_dist.inference.loading import open_model
from timl_dist.inference.model import Model
from timl_dist.inference.saved import Saved

MAX_ROWS, MAX_CELLS = 100_000, 5_000_000
MAX_LABELLED = {"label": 2_000, "target": 50_000}
MAX_CLASSES, MAX_STEPS = 20, 100
OWN_STEPS = -1
PARAMS: dict[str, Any] = {"positive": "", "share": 0.0, "steps": OWN_STEPS, "scale": 1.0, "date_format": ""}
ARRAY_COLUMN = "x"


class Refusal(MlflowException):
    def __init__(self, cause: str) -> None:
        super().__init__(cause, BAD_REQUEST)

    def serialize_as_json(self) -> str:
        """The server writes the request's data into `message`, so the answer is made without it."""
        return json.dumps({"error_code": self.error_code, "message": self.args[0]})


class Served:
    """It keeps nothing of a request."""

    def __init__(self, model: Model) -> None:
        self.model, self.schema = model, model.spec.table
        self.role = "target" if self.schema.target else "label"
        self.answer = self.schema.roles[self.role]

    def predict(self, data: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Adapts on the rows that have a label, if any do, and scores the rest."""
        try:
            with discreetly():
                scores = self._score(data, **PARAMS | (params or {}))
        except InputError as error:
            raise Refusal(re.sub(r"--(scale|date.format)", _as_param, str(error))) from None
        is_null = pd.isna(scores.to_numpy())
        return scores.astype(object).mask(is_null, None) if is_null.any() else scores  # NaN is not JSON

    def _score(
        self, data: pd.DataFrame, positive: str, share: float, steps: int, scale: float, date_format: str
    ) -> pd.DataFrame:
        require(len(data), "The request has no rows, or none of the columns in the model's signature.")
        require(len(data) <= MAX_ROWS, f"The request has {len(data):,} rows, and the limit is {MAX_ROWS:,}.")
        require(data.size <= MAX_CELLS, f"The request has {data.size:,} values, and the limit is {MAX_CELLS:,}.")
        require(OWN_STEPS <= steps <= MAX_STEPS, f"params.steps is {steps:,}, and the limit is {MAX_STEPS}.")
        options: dict[str, Any] = {"scale": scale, "spelling": Spelling(date_format=date_format or None)}
        adaptation, labelled = self.model.saved.adaptation, self._labelled(data, positive)
        own = adaptation.classes[0] if adaptation.rest is not None else None
        if not labelled.any():
            require(not share, "params.share goes with labelled rows. Otherwise give it to `adapt`.")
            asked = None if positive in ("", str(own)) else positive
            return self.model.predict(self._table(data), positive=asked, **options)
        require(
            not labelled.all(), f"Every row has a {self.answer!r}, so none is left to score. Make it null in those."
        )
        support, steps_asked = self._table(data[labelled]), None if steps == OWN_STEPS else steps
        adapted = self.model.adapt(
            support, positive=positive or own, share=share or adaptation.share, steps=steps_asked, **options
        )
        return adapted.predict(self._table(data[~labelled]), **options)

    def _labelled(self, data: pd.DataFrame, positive: str) -> np.ndarray:
        """Marks the rows of the samples that have an answer. In a long table, one of a sample's rows is enough."""
        if self.answer not in map(fold, data.columns.tolist()):
            return np.zeros(len(data), bool)
        known = frames.select(data, [self.answer, *filter(None, [self.schema.time and self.schema.id])])
        if self.schema.target:
            numbers = cells.numbers(known[[self.answer]], Spelling())[:, 0]
            marked = ~np.isnan(numbers) & ~np.isin(numbers, self.schema.nodata)
        else:
            marked = (labels := cells.text(known[self.answer])).notna().to_numpy()
            classes = 2 if positive else labels.nunique()
            require(classes <= MAX_CLASSES, f"The request has {classes:,} classes, and the limit is {MAX_CLASSES}.")
        count, limit = marked.sum(), MAX_LABELLED[self.role]
        if self.schema.time and self.schema.id in known:
            ids = cells.text(known[self.schema.id])
            marked, count = ids.isin(ids[marked]).to_numpy(), ids[marked].nunique()
        require(count <= limit, f"The request has {count:,} labelled samples, and the limit is {limit:,}.")
        return marked

    def _table(self, data: pd.DataFrame) -> pd.DataFrame | Arrays:
        if not self.schema.shape:
            return data
        require(ARRAY_COLUMN in data, f"there is no column {ARRAY_COLUMN!r}.")
        return Arrays(data[ARRAY_COLUMN].tolist(), None, dict(data.drop(columns=ARRAY_COLUMN).items()))


def _as_param(flag: re.Match[str]) -> str:
    return f"params.{flag[1].replace('-', '_')}"


def _load_pyfunc(path: str) -> Served:
    """Whoever loads an MLflow model runs the code in it, and so has trusted it."""
    return Served(open_model(Saved.read(path), trust_code=True))
