"""All that changes during a fit."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from timl_dist.data.frames import Values
from timl_dist.learners.objectives import goodness
from timl_dist.training.ledger import Ledger
from timl_dist.training.plan import Plan


@dataclass
class Progress:
    steps: int
    """How many steps this fit takes."""
    step: int = 0
    earlier_steps: int = 0
    """In a refit, the steps of the fit that came before it."""
    best_step: int | None = None
    best_score: float | None = None
    skipped: list[int] = field(default_factory=list)
    """The steps whose gradient was not finite."""
    owes_validation: bool = False
    margins: list[float] = field(default_factory=list)
    """In a refit, those of the first fit's forecasts, since no rows are left to measure its own on."""

    @property
    def is_over(self) -> bool:
        return self.step == self.steps and not self.owes_validation


class State:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.train, self.objective, self.progress = plan.config.train, plan.spec.blueprint.objective, progress
        self.params = torch.tensor(plan.initial)
        self.best = self.params.clone()
        self.moments = torch.zeros(2, len(self.params))
        self.updates = torch.zeros(())
        self.ledger = Ledger(len(plan.tasks.names), self.objective, plan.config)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @property
    def lr(self) -> float:
        cosine = (1 + math.cos(math.pi * self.progress.step / self.progress.steps)) / 2
        return self.train.lr * (self.train.final_lr_share + (1 - self.train.final_lr_share) * cosine)

    def apply(self, summed_gradient: Values) -> bool:
        """Steps the optimiser on the mean over episodes, unless that is not finite. Returns whether it did."""
        gradient = torch.tensor(summed_gradient).div_(self.train.episodes_per_step)
        norm = float(gradient.norm())
        if not math.isfinite(norm):
            return False
        gradient *= self.train.clip_norm / max(norm, self.train.clip_norm)
        mean, variance = self.moments
        adamw(
            params=[self.params],
            grads=[gradient],
            exp_avgs=[mean],
            exp_avg_sqs=[variance],
            max_exp_avg_sqs=[],
            state_steps=[self.updates],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self.train.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        return True

    def keep_if_best(self, score: float) -> None:
        """A tie goes to the later parameters, which have trained for longer."""
        best, self.progress.owes_validation = self.progress.best_score, False
        if np.isfinite(score) and (best is None or goodness(self.objective, score) >= goodness(self.objective, best)):
            self.progress.best_step, self.progress.best_score = self.progress.step, score
            self.best.copy_(self.params)
