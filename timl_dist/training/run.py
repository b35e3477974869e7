"""A run and its folder: starting or resuming, the refit, and the finished model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import filelock
import torch
from upath import UPath

from timl_dist.data.files import Location, write_bytes, write_csv
from timl_dist.data.schema import Record
from timl_dist.data.store import Store
from timl_dist.errors import InputError, require
from timl_dist.inference.saved import RUN_MODEL, Saved
from timl_dist.learners.build import build_learner
from timl_dist.learners.objectives import METRIC
from timl_dist.training.checkpoint import read_checkpoint, write_checkpoint
from timl_dist.training.config import Config, Settings
from timl_dist.training.defaults import DERIVED, resolve
from timl_dist.training.events import Event, Skipped, Started, Stepped
from timl_dist.training.loop import meta_train
from timl_dist.training.plan import make_plan
from timl_dist.training.pool import Pool
from timl_dist.training.state import Progress, State

CONFIG, CHECKPOINT, LEDGER, RESULT, LOCK = "config.yaml", "checkpoint.safetensors", "ledger.csv", "result.json", ".lock"


class Result(Record):
    out: str
    run_id: str
    """Under which the run is recorded."""
    steps: int
    """With those of the refit, if there was one."""
    episodes: int
    tasks: int
    forgotten: int
    metric: str
    validation_score: float | None
    best_step: int | None
    weights_sha256: str
    startup_seconds: float
    """To the end of the first step."""
    train_seconds: float
    """From there on, with validation and checkpoints."""


class Run:
    """Making one checks the store, the settings and the folder, and writes nothing."""

    def __init__(self, store: Location, out: Location, settings: Settings) -> None:
        self.store, self.out = Store(store), UPath(out)
        if (self.out / CHECKPOINT).exists():
            checkpoint = read_checkpoint(self.out / CHECKPOINT)
            require(
                checkpoint.store_fingerprint == self.store.manifest.fingerprint,
                f"{out} holds a run on another store. Choose another --out.",
            )
            self._require_same(checkpoint.config, settings)
            self.plan = make_plan(self.store, checkpoint.config, validate=not checkpoint.progress.earlier_steps)
            require(
                checkpoint.source == self.plan.spec.blueprint.source,
                f"The code of model.factory has changed since the run in {out} began. Choose another --out.",
            )
            self.state = checkpoint.restore(self.plan)
        else:
            is_free = not self.out.exists() or (self.out.is_dir() and not any(self.out.glob("[!.]*")))
            require(is_free, f"{out} exists and is not a run. Choose another --out.")
            self.plan = make_plan(self.store, resolve(self.store, settings))
            self.state = State(self.plan, Progress(self.plan.config.train.steps))
        self.config = self.plan.config
        self._first_step_s: float | None = None

    def _require_same(self, saved: Config, given: Settings) -> None:
        stated = {key: value for key, value in given.items() if value is not None or key not in DERIVED}
        asked = Config.of(saved.settings | stated).settings
        differences = [
            f"{key} is {old!r}, not {asked[key]!r}" for key, old in saved.settings.items() if asked[key] != old
        ]
        require(
            not differences,
            f"{self.out} holds a run with other settings: {'; '.join(differences)}. Choose another --out.",
        )

    @property
    def is_trained(self) -> bool:
        return self.state.progress.step == self.state.progress.steps and not self.plan.is_refitted

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Makes the folder a run, keeps other runs out of it, and holds torch to the run's threads."""
        self.out.mkdir(parents=True, exist_ok=True)
        threads = torch.get_num_threads()
        try:
            with filelock.FileLock(str(self.out / LOCK), timeout=0) if isinstance(self.out, Path) else nullcontext():
                torch.set_num_threads(self.config.train.threads)
                if not (self.out / CHECKPOINT).exists():
                    write_checkpoint(self.out / CHECKPOINT, self.plan, self.state)
                write_bytes(self.out / CONFIG, self.config.to_yaml().encode())
                yield
        except filelock.Timeout:
            raise InputError(f"Another run is using {self.out}. Wait for it, or choose another --out.") from None
        finally:
            torch.set_num_threads(threads)

    def train(self, pool: Pool) -> Iterator[Event]:
        yield from self._fit(pool)
        if self.plan.is_refitted:
            first = self.state.progress
            self.plan = make_plan(self.store, self.config, validate=False)
            again = replace(first, steps=first.best_step or first.steps, step=0, earlier_steps=first.steps, skipped=[])
            self.state = State(self.plan, again)
            yield from self._fit(pool)

    def _fit(self, pool: Pool) -> Iterator[Event]:
        progress, before = self.state.progress, self.state.progress.earlier_steps
        if progress.step == progress.steps:
            return
        yield Started(
            self.plan, before + progress.step, before + progress.steps, self.state.ledger.forgotten, before > 0
        )
        pool.load(self.plan)
        checkpoint = partial(write_checkpoint, self.out / CHECKPOINT, self.plan)
        for event in meta_train(self.plan, self.state, pool, checkpoint):
            if self._first_step_s is None and isinstance(event, Stepped | Skipped):
                self._first_step_s = time.perf_counter()
            yield event

    def finish(self, started_s: float, run_id: str) -> Result:
        """Writes the model, the ledger and the result. `started_s` is `time.perf_counter` when the job began."""
        progress, spec = self.state.progress, self.plan.spec
        flat = self.state.best if self.plan.validation and progress.best_step else self.state.params
        saved = Saved(
            spec,
            {name: value.numpy() for name, value in build_learner(spec.blueprint).named(flat).items()}
            | self.plan.frozen,
        )
        saved.write(self.out / RUN_MODEL)
        write_csv(self.out / LEDGER, self.state.ledger.table(self.plan.tasks.names))
        now, steps = time.perf_counter(), progress.earlier_steps + progress.steps
        result = Result(
            out=str(self.out),
            run_id=run_id,
            steps=steps,
            episodes=steps * self.config.train.episodes_per_step,
            tasks=len(self.plan.tasks.names),
            forgotten=self.state.ledger.forgotten,
            metric=METRIC[spec.blueprint.objective],
            validation_score=progress.best_score,
            best_step=progress.best_step,
            weights_sha256=saved.weights_sha256,
            startup_seconds=round((self._first_step_s or now) - started_s, 3),
            train_seconds=round(now - (self._first_step_s or now), 3),
        )
        write_bytes(self.out / RESULT, result.model_dump_json(indent=2).encode())
        return result
