"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from contextlib import ExitStack, redirect_stdout
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_PER_LINE = 5


class Bar:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = BarColumn(bar_width=12), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.line = self.bar.add_task("starting", total=None)
        self._printed_s, self._moved = time.monotonic(), threading.Event()

    def __enter__(self) -> Self:
        """Meanwhile, what Ray or a user's module prints goes to stderr too."""
        self._exits = ExitStack()
        self._exits.enter_context(redirect_stdout(sys.stderr))
        if self.console.is_terminal:
            self._exits.enter_context(self.bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._moved.set()
        self._exits.close()

    def advance(self, done: int, total: int, status: str) -> None:
        self._moved.set()
        self.bar.update(self.line, completed=done, total=total)
        self._say(status, done == total)

    def count_seconds(self, status: str) -> None:
        """Until the next advance. `status` has a place for them."""

        def count(moved: threading.Event, started_s: float) -> None:
            while not moved.wait(1):
                self._say(status.format(round(time.monotonic() - started_s)))

        self._moved.set()
        self._moved = threading.Event()
        threading.Thread(target=count, args=(self._moved, time.monotonic()), daemon=True).start()

    def _say(self, status: str, is_last: bool = False) -> None:
        self.bar.update(self.line, description=status)
        if is_last or (not self.console.is_terminal and time.monotonic() - self._printed_s > SECONDS_PER_LINE):
            self.console.print(status)
            self._printed_s = time.monotonic()
