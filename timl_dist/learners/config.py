"""The learner's settings, and everything else that it takes to build one."""

from dataclasses import dataclass
from typing import Literal

from timl_dist.errors import require
from timl_dist.models.config import Inputs, ModelConfig

Objective = Literal["binary", "multiclass", "regression"]
MAX_ADAPT_STEPS = 10_000


@dataclass(frozen=True)
class LearnerConfig:
    kind: Literal["gradient", "kernel", "prototype"] = "gradient"
    film: Literal["metadata", "support", "none"] = "metadata"
    append_metadata: bool = False
    adapts: Literal["all", "head"] = "all"
    order: Literal[1, 2] = 2
    inner_lr: float = 0.1
    inner_steps: int = 1
    adapt_steps: int = 5
    class_loss: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.inner_lr < 1e6, "learner.inner_lr must be from 0 to 1e6")
        require(0 <= self.class_loss < 1e6, "learner.class_loss must be from 0 to 1e6")
        require(0 <= self.inner_steps <= 100, "learner.inner_steps must be from 0 to 100")
        require(0 <= self.adapt_steps <= MAX_ADAPT_STEPS, f"learner.adapt_steps must be from 0 to {MAX_ADAPT_STEPS:,}")


@dataclass(frozen=True)
class Blueprint:
    objective: Objective
    inputs: Inputs
    metadata_width: int
    model: ModelConfig
    learner: LearnerConfig
    outputs: int = 1
    """The way of a multiclass episode, and otherwise 1."""
    source: str = ""
    """The text of the module that `model.factory` names."""
    takes_year: bool = False
    """Whether a sample's last feature is its year."""
    years: tuple[float, ...] = ()
    """Those of training, as that feature gives them. The kernel learns an effect for each."""
    classes: int = 0
    """With `class_loss`, the backbone's further outputs: one for each class that has a task, and one for all others."""
    class_entry: int | None = None
    """Where those classes start in the metadata."""
