"""Records a run's events in MLflow."""

import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlflow.entities import Metric

from timl_dist.inference.saved import RUN_MODEL
from timl_dist.learners.config import Objective
from timl_dist.learners.objectives import METRIC
from timl_dist.tracking.client import FolderRun, folder_run
from timl_dist.training.events import Checkpointed, Event, Forgot, Started, Stepped, Validated
from timl_dist.training.run import CONFIG, LEDGER, RESULT, Run

STEPS_PER_POINT = 10


class Recorder:
    def __init__(self, run: FolderRun, objective: Objective) -> None:
        self.client, self.run_id, self.objective = run.client, run.run_id, objective
        self.metrics: list[Metric] = []
        self.losses: list[float] = []

    def __call__(self, event: Event) -> None:
        match event:
            case Stepped():
                self.losses.append(event.loss)
                if event.step % STEPS_PER_POINT == 0:
                    self._add(event.step, loss=statistics.fmean(self.losses), lr=event.lr)
                    self.losses.clear()
            case Validated():
                self._add(event.step, **{f"validation_{METRIC[self.objective]}": event.score})
            case Started() | Forgot():
                self._add(event.step, forgotten=event.forgotten)
            case Checkpointed():
                self.flush()

    def _add(self, step: int, **values: float) -> None:
        self.metrics += [Metric(key, value, int(time.time() * 1000), step) for key, value in values.items()]

    def flush(self) -> None:
        self.client.log_batch(self.run_id, self.metrics)
        self.metrics = []


@contextmanager
def recording(run: Run, tags: Mapping[str, str]) -> Iterator[Recorder]:
    """The run must have finished by the end of the block."""
    about_store = {"store": run.store.location, "store_fingerprint": run.store.manifest.fingerprint}
    with folder_run(run.out, run.config.settings, {**tags, **about_store}) as tracked:
        tracked.log_files([CONFIG])
        recorder = Recorder(tracked, run.state.objective)
        try:
            yield recorder
        finally:
            recorder.flush()
        tracked.log_files([LEDGER, RESULT, *(f"{RUN_MODEL}/{file.name}" for file in (run.out / RUN_MODEL).iterdir())])
