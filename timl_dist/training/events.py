"""What a run tells those who watch it. Steps are counted from 1, and go on counting through a refit."""

from collections.abc import Callable
from dataclasses import dataclass

from timl_dist.training.plan import Plan


@dataclass(frozen=True)
class Started:
    """A fit begins, or resumes after `step`."""

    plan: Plan
    step: int
    steps: int
    forgotten: int
    is_refit: bool


@dataclass(frozen=True)
class Stepped:
    step: int
    loss: float
    lr: float


@dataclass(frozen=True)
class Skipped:
    """The step's gradient was not finite, so it changed nothing."""

    step: int
    tasks: list[str]


@dataclass(frozen=True)
class Forgot:
    step: int
    tasks: list[str]
    forgotten: int
    at_floor: bool


@dataclass(frozen=True)
class Validated:
    step: int
    score: float


@dataclass(frozen=True)
class Checkpointed:
    step: int


@dataclass(frozen=True)
class Notice:
    """News of the workers or of MLflow, which changes no result."""

    text: str


Event = Notice | Started | Stepped | Skipped | Forgot | Validated | Checkpointed
OnEvent = Callable[[Event], None]
