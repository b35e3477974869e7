"""Records a run's events in MLflow."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from timl_dist.data.files import write_bytes
from timl_dist.errors import RunError
from timl_dist.inference.saved import MODEL_FILE, RUN_MODEL
from timl_dist.learners.objectives import METRIC
from timl_dist.tracking.client import connect
from timl_dist.training.events import Checkpointed, Event, Forgot, Started, Stepped, Validated
from timl_dist.training.run import CONFIG, LEDGER, RESULT, Run

EXPERIMENT = "timl"
RUN_ID = "mlflow-run-id"
STEPS_PER_POINT = 10


class Recorder:
    def __init__(self, run: Run) -> None:
        self.run, self.client = run, connect()
        self.run_id = self._earlier_run() or self._new_run()
        self.metrics: list[Metric] = []
        self.losses: list[float] = []

    def _earlier_run(self) -> str | None:
        if not (file := self.run.out / RUN_ID).exists():
            return None
        try:
            self.client.update_run(run_id := file.read_text().strip(), "RUNNING")
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST" and "active" not in error.message:
                raise
            return None  # it was recorded in another MLflow store, or deleted since
        return run_id

    def _new_run(self) -> str:
        store = self.run.store
        tags = {"store": store.location, "store_fingerprint": store.manifest.fingerprint}
        run_id: str = self.client.create_run(
            _experiment(self.client), tags=tags, run_name=self.run.out.name
        ).info.run_id
        self.client.log_batch(
            run_id, params=[Param(key, str(value)) for key, value in self.run.config.settings.items()]
        )
        self.client.log_text(run_id, self.run.config.to_yaml(), CONFIG)
        write_bytes(self.run.out / RUN_ID, run_id.encode())
        return run_id

    def __call__(self, event: Event) -> None:
        match event:
            case Stepped():
                self.losses.append(event.loss)
                if event.step % STEPS_PER_POINT == 0:
                    self._add(event.step, loss=statistics.fmean(self.losses), lr=event.lr)
                    self.losses.clear()
            case Validated():
                self._add(event.step, **{f"validation_{METRIC[self.run.state.objective]}": event.score})
            case Started() | Forgot():
                self._add(event.step, forgotten=event.forgotten)
            case Checkpointed():
                self.flush()

    def _add(self, step: int, **values: float) -> None:
        self.metrics += [Metric(key, value, int(time.time() * 1000), step) for key, value in values.items()]

    def flush(self) -> None:
        self.client.log_batch(self.run_id, self.metrics)
        self.metrics = []

    def log_outputs(self) -> None:
        with tempfile.TemporaryDirectory(prefix="timl-artifacts-") as folder:  # the run may not be on a local disk
            Path(folder, RUN_MODEL).mkdir()
            for name in (LEDGER, RESULT, f"{RUN_MODEL}/{MODEL_FILE}"):
                Path(folder, name).write_bytes((self.run.out / name).read_bytes())
            self.client.log_artifacts(self.run_id, folder)


def _experiment(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
    if client.get_experiment_by_name(name) is None:
        try:
            client.create_experiment(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run got there first
                raise
    return str(client.get_experiment_by_name(name).experiment_id)  # type: ignore[union-attr]


@contextmanager
def recording(run: Run) -> Iterator[Recorder]:
    """The run must have finished by the end of the block. A resumed run goes on in the same MLflow run."""
    try:
        recorder, status = Recorder(run), "FAILED"
        try:
            yield recorder
            recorder.log_outputs()
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            recorder.flush()
            recorder.client.set_terminated(recorder.run_id, status)
    except MlflowException as error:
        raise RunError(
            f"MLflow failed: {error.message[:300]}\nOnce it works, the same command resumes the run."
        ) from None
