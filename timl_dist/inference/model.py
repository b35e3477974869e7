"""What classifiers and regressors share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from timl_dist.data.csv_file import Spelling
from timl_dist.data.files import Location, staged
from timl_dist.data.frames import Values
from timl_dist.inference.reading import Table
from timl_dist.inference.saved import Label, Saved, check_destination
from timl_dist.learners.episode import Batch, Episode
from timl_dist.learners.gradient import Context, Learner, Weights
from timl_dist.tasks.blocks import tensor

VALUES_PER_PASS = 2**18


class Model(ABC):
    """A meta-trained model, adapted or not. No method changes it."""

    def __init__(self, saved: Saved, learner: Learner | None = None) -> None:
        self.saved, self.spec = saved, saved.spec
        self._learner = learner or Learner(saved.spec.blueprint)
        self._flat = torch.cat([tensor(saved.weights[name]).flatten() for name in self._learner.shapes])
        self._params = self._learner.unflatten(self._flat)

    @abstractmethod
    def adapt(
        self,
        labelled: Table | None = None,
        *,
        positive: Label | None = None,
        metadata: Mapping[str, Any] | None = None,
        scale: float = 1.0,
        spelling: Spelling | None = None,
    ) -> Self:
        """A new model, adapted from the meta-trained weights.

        `labelled` is a DataFrame or CSV file laid out like the imported table. Without it, the model is zero-shot.
        `positive` is the label to detect, and all others are then negative. `metadata` holds values by column name,
        which replace those found in the table. `scale` multiplies the series.
        """

    @abstractmethod
    def predict(
        self,
        table: Table,
        *,
        positive: Label | None = None,
        metadata: Mapping[str, Any] | None = None,
        scale: float = 1.0,
        spelling: Spelling | None = None,
    ) -> pd.DataFrame:
        """A row for each sample, in order of first appearance, with NaN for one that has no values.

        `positive` and `metadata` are for zero-shot prediction. Metadata that is not given comes from each row's own.
        """

    def save(self, folder: Location, overwrite: bool = False) -> None:
        check_destination(folder, overwrite)
        with staged(folder) as draft:
            self.saved.write(draft)

    def _context(self, facts: pd.DataFrame) -> Context:
        metadata, no_rows = tensor(self.spec.metadata.encode(facts)), Batch(*torch.empty(4, 0))
        return self._learner.modulate(self._params, Episode(metadata, metadata[:, :0], no_rows, no_rows))

    @torch.no_grad()
    def _outputs(self, weights: Weights, facts: pd.DataFrame, raw: Values) -> Values:
        """(rows, outputs), in passes of bounded size. `facts` has one row for all, or one for each."""
        size = max(16, VALUES_PER_PASS // max(raw.shape[1], *self.spec.blueprint.model.hidden))
        shared, outputs = self._context(facts) if len(facts) == 1 else None, []
        for start in range(0, len(raw), size):
            x = tensor(self.spec.preparation(raw[start : start + size]))
            context = shared or self._context(facts.iloc[start : start + size])
            outputs.append(self._learner.outputs(weights, context, Batch(x, x[:, 0], x[:, 0], x[:, :0])).numpy())
        return np.concatenate(outputs) if outputs else np.empty((0, 1), np.float32)
