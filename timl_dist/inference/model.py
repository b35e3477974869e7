"""What classifiers and regressors share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from timl_dist.data.files import Location, staged
from timl_dist.data.frames import Samples, Values
from timl_dist.data.spelling import Spelling
from timl_dist.data.tensor_file import Arrays
from timl_dist.errors import require
from timl_dist.inference.reading import Read, Table, is_empty, read_facts, read_table, split_table
from timl_dist.inference.saved import MODEL_FILE, Adaptation, Facts, Label, Saved, check_destination
from timl_dist.learners.build import build_learner
from timl_dist.learners.config import MAX_ADAPT_STEPS
from timl_dist.learners.episode import Batch, Episode
from timl_dist.learners.kernel import COEFFICIENTS
from timl_dist.learners.learner import Context, Learner, Weights
from timl_dist.tasks.blocks import tensor

DIVERGED = "Adapting diverged. Check the labelled values, or train with a lower learner.inner_lr."

_locks: "WeakKeyDictionary[Learner, threading.RLock]" = WeakKeyDictionary()
Method = TypeVar("Method", bound=Callable[..., Any])


def computing(method: Method) -> Method:
    """One thread at a time for each network, because a call puts its weights into the module while it runs."""

    @wraps(method)
    def locked(self: "Model", *args: Any) -> Any:
        with _locks.setdefault(self._learner, threading.RLock()), torch.no_grad():
            return method(self, *args)

    return cast(Method, locked)


class Model(ABC):
    """A meta-trained model, adapted or not. No method changes it, and threads can share it."""

    def __init__(self, saved: Saved, learner: Learner | None = None, device: str = "cpu") -> None:
        self.saved, self.spec, self.device = saved, saved.spec, device
        self._learner = learner or build_learner(saved.spec.blueprint, frozen=saved.weights).to(device)
        self._flat = torch.cat([self._tensor(saved.weights[name]).flatten() for name in self._learner.shapes])
        self._params = self._learner.unflatten(self._flat)

    def adapt(
        self,
        labelled: Table | None = None,
        *,
        positive: Label | None = None,
        metadata: Mapping[str, Any] | None = None,
        share: float | None = None,
        steps: int | None = None,
        scale: float = 1.0,
        spelling: Spelling | None = None,
    ) -> Self:
        """A new model, adapted from the meta-trained weights.

        `labelled` is laid out like what was imported: a DataFrame or CSV file, a folder or zip file of images, or
        `Arrays` or a `Dataset`. Without it, the model is zero-shot.
        `positive` is the label to detect, and all others are then negative. `metadata` holds values by column name,
        which replace those found in the table. `share` is the part of all samples that you expect to be positive.
        `steps` replaces `learner.adapt_steps`, which only the gradient learner has. `scale` multiplies the series.
        """
        read = None if is_empty(labelled) else partial(read_table, labelled, self.spec, scale, spelling)
        require(0 <= (steps or 0) <= MAX_ADAPT_STEPS, f"The steps must be from 0 to {MAX_ADAPT_STEPS:,}.")
        require(share is None or 0 < share < 1, "The share must be above 0 and below 1, such as 0.2 for a fifth.")
        asked = Adaptation(facts=read_facts(metadata, self.spec), share=share, steps=steps)
        adaptation, arrays = self._adapt(read, positive, asked)
        require(share is None or adaptation.rest is not None, "A share needs a positive class.")
        return type(self)(replace(self.saved, adaptation=adaptation, adapted=arrays), self._learner, self.device)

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
        require(not (metadata and self.saved.adapted), "`adapt` fixed this model's metadata, so give it there.")
        read = partial(read_table, table, self.spec, scale, spelling)
        return self._predict(read, positive, self.saved.adaptation.facts | read_facts(metadata, self.spec))

    def predict_in_parts(self, table: Table, **options: Any) -> Iterator[pd.DataFrame]:
        """What `predict` gives, a part at a time, so that a wide CSV file of any length takes the same memory."""
        for part in split_table(table, self.spec, options.get("spelling")):
            yield self.predict(part, **options)

    @abstractmethod
    def _adapt(self, read: Read | None, positive: Label | None, asked: Adaptation) -> tuple[Adaptation, Arrays]: ...

    @abstractmethod
    def _predict(self, read: Read, positive: Label | None, given: Facts) -> pd.DataFrame: ...

    def save(self, folder: Location, overwrite: bool = False) -> None:
        check_destination(folder, overwrite)
        with staged(folder, last=MODEL_FILE) as draft:
            self.saved.write(draft)

    @property
    def has_zero_shot(self) -> bool:
        """Whether it can predict with no labels. A classifier then needs the class as metadata."""
        learner, spec = self._learner, self.spec
        needs_support = learner.config.kind == "prototype" or learner.config.film == "support"
        knows_class = spec.tasks.way is None and "label" in spec.metadata.roles and learner.reads_metadata
        knows_class &= learner.has_prior or learner.config.kind != "kernel"  # which has no other use for its name
        return not (needs_support or learner.backbone.uses_support_statistics) and (
            bool(spec.table.target) or knows_class
        )

    @computing
    def film(self, facts: pd.DataFrame) -> Values:
        """(tasks, 2 * modulated units): each layer's scales less 1, then its shifts."""
        return self._context(self.spec.metadata.encode(facts)).film.numpy(force=True)

    def _tensor(self, array: NDArray[np.generic]) -> torch.Tensor:
        return tensor(array).to(self.device)

    def _steps(self, adaptation: Adaptation) -> int:
        return self._learner.config.adapt_steps if adaptation.steps is None else adaptation.steps

    def _require_zero_shot(self) -> None:
        require(
            self.has_zero_shot, "This model has no zero-shot: it needs labels of each task. Adapt it on them first."
        )

    def _context(self, metadata: Values, support: Batch | None = None) -> Context:
        given, support = self._tensor(metadata), support or Batch(*torch.empty(5, 0))
        return self._learner.modulate(self._params, Episode(given, given[:, :0], support, support))

    def _prepare(self, samples: Samples) -> Values:
        x = self.spec.preparation(samples.values)
        return (
            self.spec.preparation.with_year(x, samples.index["year"].to_numpy())
            if self.spec.blueprint.takes_year
            else x
        )

    @computing
    def _outputs(self, weights: Weights, task: Context | Facts, samples: Samples) -> Values:
        """(rows, outputs), in passes of bounded size. `task` is a context, or facts that replace each sample's own."""
        widths = samples.values.shape[1], *self.spec.blueprint.model.hidden, len(weights.get(COEFFICIENTS, ()))
        size = max(16, self._learner.backbone.values_per_pass // max(widths))
        outputs = []
        for start in range(0, len(samples), size):
            part, context = samples.take(slice(start, start + size)), task
            if not isinstance(context, Context):
                context = self._context(self.spec.metadata.encode(part.index, context))
            x = self._tensor(self._prepare(part))
            outputs.append(
                self._learner.outputs(weights, context, Batch.plain(x, x[:, 0], x[:, 0])).task.numpy(force=True)
            )
        return np.concatenate(outputs)
