"""The global record of how well each task is learned, and of which are forgotten."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from timl_dist.data.frames import Rows
from timl_dist.learners.config import Objective
from timl_dist.learners.objectives import goodness
from timl_dist.training.config import Config

MIN_LIVE_SHARE = 0.25
LIVE = -1


class Ledger:
    def __init__(self, tasks: int, objective: Objective, config: Config) -> None:
        self.config, self.objective = config.forget, objective
        self.episodes_per_step = config.train.episodes_per_step
        self.floor = max(math.ceil(MIN_LIVE_SHARE * tasks), config.train.shards)
        self.window = np.full((tasks, self.config.window), np.nan)
        """Each task's mean metric in the latest epochs in which it had one, oldest first."""
        self.epoch_sum, self.epoch_count = np.zeros((2, tasks))
        self.episodes, self.last_drawn, self.forgotten_at = np.zeros(tasks, int), *np.full((2, tasks), LIVE)
        self.epoch_start = np.zeros((), int)
        self.live = np.arange(tasks)

    @property
    def forgotten(self) -> int:
        return len(self.window) - len(self.live)

    @property
    def at_floor(self) -> bool:
        return len(self.live) <= self.floor

    def record(self, step: int, tasks: Rows, metrics: NDArray[np.float64]) -> None:
        defined = np.isfinite(metrics)
        np.add.at(self.epoch_sum, tasks[defined], metrics[defined])
        np.add.at(self.epoch_count, tasks[defined], 1)
        np.add.at(self.episodes, tasks, 1)
        self.last_drawn[tasks] = step

    def ends_epoch(self, step: int) -> bool:
        return bool(step - self.epoch_start >= math.ceil(len(self.live) / self.episodes_per_step))

    def forget_memorised(self, step: int) -> Rows:
        """Closes the epoch, and returns the tasks that it forgets. Near the floor, the best learned go first."""
        drawn = np.flatnonzero(self.epoch_count)
        means = self.epoch_sum[drawn] / self.epoch_count[drawn]
        self.window[drawn] = np.column_stack([self.window[drawn, 1:], means])
        self.epoch_sum[:] = self.epoch_count[:] = 0
        self.epoch_start[...] = step
        if not self.config.enabled or self.at_floor:
            return drawn[:0]
        # A window that is not yet full holds a NaN, which meets no threshold.
        signed = goodness(self.objective, self.window[drawn])
        learned = signed.mean(1) if self.config.rule == "mean" else signed.min(1)
        best_first = np.argsort(-learned, kind="stable")[: len(self.live) - self.floor]
        memorised = drawn[best_first[learned[best_first] >= goodness(self.objective, self.config.threshold)]]
        if len(memorised):
            self.forgotten_at[memorised] = step
            self.live = np.flatnonzero(self.forgotten_at == LIVE)
        return memorised

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        vars(self).update(arrays)

    def table(self, names: list[str]) -> pd.DataFrame:
        steps = {"last_drawn_step": self.last_drawn, "forgotten_at_step": self.forgotten_at}
        return pd.DataFrame(
            {"task": names, "episodes": self.episodes, "mean_metric": pd.DataFrame(self.window).mean(axis=1)}
            | {name: pd.Series(step, dtype="Int64").mask(step == LIVE) for name, step in steps.items()}
        )
