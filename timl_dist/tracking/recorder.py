"""Records a run's events in MLflow, without ever making the run wait.

A point is sent once a checkpoint holds it, and checkpoints hold it until it has arrived. So no point is lost to an
outage or a kill, and steps that are redone are not recorded twice.
"""

import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlflow.entities import Metric

from timl_dist.errors import InputError, RunError
from timl_dist.inference.saved import RUN_MODEL
from timl_dist.learners.objectives import METRIC
from timl_dist.tracking.client import FolderRun, is_outage, reason
from timl_dist.tracking.courier import Courier
from timl_dist.training.events import Checkpointed, Event, Forgot, Notice, OnEvent, Started, Stepped, Validated
from timl_dist.training.run import CONFIG, LEDGER, RESULT, Run

STEPS_PER_POINT = 10
PATIENCE_S = 60.0
"""How long a finished run waits for an outage to end."""
HASTE_S = 10.0


class Recorder:
    """Passes each event on to `notify`, with news of outages."""

    def __init__(self, run: Run, tags: Mapping[str, str], notify: OnEvent) -> None:
        self.run, self.tags, self.notify = run, tags, notify
        self.courier, self.losses = Courier(), list[float]()
        self.tracked: FolderRun | None = None
        self._saved_step, self._is_out = max((point[3] for point in run.outbox), default=0), False
        self.courier.send(self._open)

    def __call__(self, event: Event) -> None:
        match event:
            case Stepped():
                self.losses.append(event.loss)
                if event.step % STEPS_PER_POINT == 0:
                    self._add(event.step, loss=statistics.fmean(self.losses), lr=event.lr)
                    self.losses.clear()
            case Validated():
                self._add(event.step, **{f"validation_{METRIC[self.run.state.objective]}": event.score})
            case Forgot():
                self._add(event.step, forgotten=event.forgotten)
            case Started() if event.step == self.run.state.progress.earlier_steps:
                self._add(event.step, forgotten=0)
            case Checkpointed():
                self._saved_step = event.step
                self.courier.send(self._flush)
        self.notify(event)
        self._mention_outage()

    def _add(self, step: int, **values: float) -> None:
        self.run.outbox.extend((key, value, int(time.time() * 1000), step) for key, value in values.items())

    def _mention_outage(self) -> None:
        if bool(failure := self.courier.failure) != self._is_out:
            self._is_out = not self._is_out
            kept = "Training goes on, and checkpoints keep its metrics."
            self.notify(Notice(f"MLflow fails: {reason(failure)}\n{kept}" if failure else "MLflow works again."))

    def _open(self) -> None:
        about = {"store": self.run.store.location, "store_fingerprint": self.run.store.manifest.fingerprint}
        self.tracked = FolderRun(self.run.out, self.run.config.settings, {**self.tags, **about})
        self.tracked.log_files([CONFIG])

    def _flush(self) -> None:
        assert self.tracked
        saved_step = self._saved_step
        points = [Metric(*point) for point in list(self.run.outbox) if point[3] <= saved_step]
        self.tracked.client.log_batch(self.tracked.run_id, points)  # it ignores a point that it has already
        del self.run.outbox[: len(points)]

    def delivered(self) -> str | None:
        """Waits until MLflow has caught up. The run's id, if it has one."""
        self.courier.send(self._flush)
        self.courier.wait(PATIENCE_S)
        return self.tracked.run_id if self.tracked else None

    def end(self, status: str) -> None:
        """Of a run that did not finish, even the points since its last checkpoint are sent, to show why."""

        def close() -> None:
            assert self.tracked
            if status == "FINISHED":
                model = [f"{RUN_MODEL}/{file.name}" for file in (self.run.out / RUN_MODEL).glob("[!.]*")]
                self.tracked.log_files([LEDGER, RESULT, *model])
            self.tracked.client.set_terminated(self.tracked.run_id, status)

        self._saved_step = self.run.state.progress.earlier_steps + self.run.state.progress.step
        self.courier.send(self._flush)
        self.courier.send(close)


@contextmanager
def recording(run: Run, tags: Mapping[str, str], notify: OnEvent) -> Iterator[Recorder]:
    """The run must have finished by the end of the block."""
    recorder = Recorder(run, tags, notify)
    courier = recorder.courier
    try:
        if not courier.wait(0, HASTE_S) and (failure := courier.failure) and not is_outage(failure):
            raise InputError(f"MLflow refuses this run: {reason(failure)}")
        try:
            yield recorder
        except BaseException as error:
            recorder.end("FAILED" if isinstance(error, Exception) else "KILLED")
            courier.wait(0, HASTE_S)
            raise
        was_reached = not courier.failure
        recorder.end("FINISHED")
        if not courier.wait(PATIENCE_S if was_reached else 0):
            raise RunError(
                f"The model is in {run.out}, but MLflow fails: {reason(courier.failure)}\n"
                "Nothing is lost. Once it works, the same command records the run without training again."
            )
    finally:
        courier.dismiss()
