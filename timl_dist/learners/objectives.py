"""For each kind of target: the loss, and the per-episode metric that the ledger and validation read."""

from typing import TypeVar

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from timl_dist.learners.config import Objective
from timl_dist.learners.episode import Batch

Metric = TypeVar("Metric", float, NDArray[np.float64])
METRIC: dict[Objective, str] = {"binary": "auc", "multiclass": "accuracy", "regression": "rmse"}
METRIC_NAMES = {
    "auc": "AUC",
    "f1": "F1",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "brier": "Brier",
    "coverage": "coverage",
}


def batch_loss(objective: Objective, outputs: Tensor, batch: Batch) -> Tensor:
    """The weighted loss of outputs: (rows, outputs)."""
    match objective:
        case "binary":
            per_row = F.softplus(outputs[:, 0]) - batch.y * outputs[:, 0]
        case "multiclass":  # with fewer classes than outputs, the first outputs serve
            per_row = -(outputs[:, : batch.y.shape[1]].log_softmax(-1) * batch.y).sum(-1)
        case "regression":
            per_row = (outputs[:, 0] - batch.y).square() / 2
    return (per_row * batch.weight).sum()


def episode_metrics(objective: Objective, outputs: Tensor, query: Batch) -> NDArray[np.float64]:
    """One metric for each episode of a block, or NaN where it is undefined. outputs is (episodes, rows, outputs)."""
    scores, y, weight = outputs.double().numpy(), query.y.numpy(), query.weight.double().numpy()
    with np.errstate(invalid="ignore", over="ignore"):
        match objective:
            case "binary":
                pairs = (weight * y)[:, :, None] * (weight * (1 - y))[:, None, :]
                wins = (1 + np.sign(scores - scores.mT)) / 2
                return (wins * pairs).sum((1, 2)) / pairs.sum((1, 2))
            case "multiclass":
                right = np.where(np.isfinite(scores).all(-1), scores.argmax(-1) == y.argmax(-1), np.nan)
                return (weight * right).sum(1) / weight.sum(1)
            case "regression":
                return np.sqrt((weight * (scores[..., 0] - y) ** 2).sum(1) / weight.sum(1))


def goodness(objective: Objective, metric: Metric) -> Metric:
    """The metric, signed so that higher is better."""
    return -metric if objective == "regression" else metric


def pooled(objective: Objective, metrics: NDArray[np.float64]) -> float:
    """One score for many episodes."""
    return float(np.sqrt(np.mean(metrics**2)) if objective == "regression" else np.mean(metrics))
