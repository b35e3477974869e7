"""Makes calls to MLflow in the background, in order, and keeps trying through an outage."""

import threading
import time
from collections import deque
from collections.abc import Callable

RETRY_S = 2.0


class Courier:
    def __init__(self) -> None:
        self.failure: Exception | None = None
        """Why the latest attempt failed, if it did."""
        self._errands: deque[Callable[[], object]] = deque()
        self._changed, self._is_dismissed = threading.Condition(), False
        threading.Thread(target=self._work, name="timl-mlflow", daemon=True).start()

    def send(self, errand: Callable[[], object]) -> None:
        """An errand must be safe to repeat. One that is waiting already is not queued again."""
        with self._changed:
            if len(self._errands) < 2 or self._errands[-1] != errand:
                self._errands.append(errand)
                self._changed.notify_all()

    def wait(self, outage_s: float, most_s: float | None = None) -> bool:
        """Whether all was delivered. It waits `outage_s` for errands that fail, and `most_s` for any."""
        started_s = time.monotonic()
        with self._changed:
            self._changed.wait_for(
                lambda: not self._errands or (self.failure and time.monotonic() - started_s >= outage_s), most_s
            )
            return not self._errands

    def dismiss(self) -> None:
        with self._changed:
            self._is_dismissed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                if self.failure:
                    self._changed.wait_for(lambda: self._is_dismissed, RETRY_S)
                self._changed.wait_for(lambda: self._errands or self._is_dismissed)
                if self._is_dismissed:
                    return
            try:
                self._errands[0]()
                failure = None
            except Exception as error:  # from HTTP, a database or an artifact store
                failure = error
            with self._changed:
                self.failure = failure
                if not failure:
                    self._errands.popleft()
                self._changed.notify_all()
