"""Shows a run's progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from contextlib import ExitStack, redirect_stdout
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from timl_dist.errors import listing
from timl_dist.learners.objectives import METRIC, METRIC_NAMES
from timl_dist.models.compiler import has_compiler
from timl_dist.training.defaults import gains_from_compiling
from timl_dist.training.events import Event, Forgot, Notice, Skipped, Started, Stepped, Validated

SECONDS_PER_LINE = 5


class ProgressDisplay:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = BarColumn(bar_width=12), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.line = self.bar.add_task("starting", total=None)
        self.score, self.printed_s = "", time.monotonic()

    def __enter__(self) -> Self:
        """Meanwhile, what Ray or a user's module prints goes to stderr too."""
        self._exits = ExitStack()
        self._exits.enter_context(redirect_stdout(sys.stderr))
        if self.console.is_terminal:
            self._exits.enter_context(self.bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def __call__(self, event: Event) -> None:
        match event:
            case Notice():
                self.console.print(event.text)
            case Started():
                self._start(event)
            case Stepped() if event.step < self.fit.steps or not self.fit.plan.validation:
                self._advance(event.step)
            case Validated():
                self.score = (
                    f"  validation {METRIC_NAMES[METRIC[self.fit.plan.spec.blueprint.objective]]} {event.score:.3f}"
                )
                self._advance(event.step)
            case Forgot():
                self.forgotten = event.forgotten
                if event.at_floor:
                    live = len(self.fit.plan.tasks.names) - event.forgotten
                    self.console.print(f"Forgetting stops at step {event.step:,}, so that {live:,} tasks stay live.")
            case Skipped():
                tasks = f" for {listing(event.tasks, 3)}" if event.tasks else ""
                self.console.print(f"Step {event.step:,} is skipped: the gradient is not finite{tasks}.")

    def on_job(self, name: str, done: int, jobs: int) -> None:
        self.console.print(f"Job {done:,} of {jobs:,} is done: {name}.")
        self.bar.update(self.line, completed=done, total=jobs, description=f"{jobs - done:,} jobs left")

    def _start(self, event: Started) -> None:
        self.fit, self.forgotten, self.score = event, event.forgotten, ""
        self.first: tuple[int, float] | None = None
        plan, say = event.plan, self.console.print
        if event.is_refit:
            say("Refitting on all years, for the number of steps that did best.")
        else:
            say(f"Training on {len(plan.tasks.names):,} tasks; {plan.tasks.too_small:,} more have too few rows.")
            held_out = f"Validating on {plan.split.description}: {len(plan.split.validation):,} samples."
            say(held_out if plan.validation else "No samples are held out, so the last step's model is kept.")
            if event.step:
                say(f"Resuming after step {event.step:,}.")
        if plan.config.train.compile:
            say("Compiling, which takes about half a minute the first time.")
        elif gains_from_compiling(plan.config) and not has_compiler():
            say("There is no C++ compiler, so this run is several times slower than it could be.")

    def _advance(self, step: int) -> None:
        now, steps = time.monotonic(), self.fit.steps
        self.first = self.first or (step, now)
        rate = (step - self.first[0]) / max(now - self.first[1], 1e-9)
        pace = f"  {rate:.1f} steps/s  {timedelta(seconds=round((steps - step) / rate))} left" if rate else ""
        status = f"step {step:,}/{steps:,}{pace}{self.score}  {self.forgotten:,} forgotten"
        self.bar.update(self.line, completed=step, total=steps, description=status)
        if step == steps or (not self.console.is_terminal and now - self.printed_s > SECONDS_PER_LINE):
            self.console.print(status)
            self.printed_s = now
