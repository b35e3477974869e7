"""The MLflow run of an experiment, under which its training runs are recorded."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from upath import UPath

from timl_dist.tracking.client import FolderRun, folder_run


@dataclass(frozen=True)
class Parent:
    run: FolderRun

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def child_tags(self) -> dict[str, str]:
        return {"mlflow.parentRunId": self.run_id}

    @property
    def environment(self) -> dict[str, str]:
        """What another process needs to record in the same place."""
        own = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
        return own | {"MLFLOW_TRACKING_URI": self.run.client.tracking_uri}

    def log(self, means: pd.DataFrame, files: Sequence[str]) -> None:
        """The columns of `means` are the method, the number of labels, which serves as the step, and the metric."""
        now, metrics = int(time.time() * 1000), []
        for method, shots, value in means.itertuples(index=False):
            metrics.append((f"{means.columns[2]}/{re.sub(r'[^A-Za-z0-9 -]', '_', method)}", value, now, shots))
        self.run.log_points(metrics)
        self.run.log_files(files)


@contextmanager
def parent_run(folder: UPath, params: Mapping[str, Any]) -> Iterator[Parent]:
    with folder_run(folder, params, {}) as run:
        yield Parent(run)
