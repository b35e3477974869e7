"""Measures the papers' claims, each with its 95% interval: python experiments/claims.py WORK_FOLDER OUT_FOLDER

It reads whichever experiments have finished in the work folder, and copies their small tables and plots too.
"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from timl_dist.evaluation.comparison import Comparison, Interval

Finding = tuple[int, str, Interval]
KEPT = {
    "central-asia": ["plots/labels.svg", "plots/ledger.*", "plots/film.*"],
    "cifar100": ["difficulty.csv", "plots/difficulty.svg"],
    "cifar100-near": ["learning.csv", "plots/learning.svg"],
}
"""Beside each experiment's summary and its table of runs."""


def leads(claim: int, scores: Comparison, others: list[str], shots: int | None = None) -> Iterator[Finding]:
    shots = shots or scores.shots
    for other in others:
        yield claim, f"timl minus {other}, {shots}-shot", scores.difference("timl", other, shots)


def of_runs(folder: Path, method: str = "timl") -> pd.DataFrame:
    return pd.read_csv(folder / "runs.csv").query("method == @method")


def forgotten(folder: Path, scores: Comparison) -> Iterator[Finding]:
    """The interval is over runs or, for a lone run, over its tasks."""
    runs = of_runs(folder)
    shares = runs.eval("forgotten / tasks")
    if len(runs) == 1:
        shares = pd.Series(np.arange(runs["tasks"].item()) < runs["forgotten"].item(), dtype=float)
    yield 5, "share of tasks forgotten", Interval.of(shares)


def crops(folder: Path, scores: Comparison) -> Iterator[Finding]:
    yield from leads(1, scores, ["maml", "mmaml", "forest", "tuned-forest"])
    for shots in (scores.shots, 1):
        yield from leads(2, scores, ["no-forgetfulness", "no-encoder", "no-metadata"], shots)
    for other in ("maml", "mmaml", "forest"):
        few, many = (scores.by_unit("timl", shots) - scores.by_unit(other, shots) for shots in (1, scores.shots))
        yield 3, f"lead over {other} with 1 label, minus that with {scores.shots}", Interval.of_table(few - many)
    yield from forgotten(folder, scores)
    for method in ("timl", "shuffled-metadata"):
        yield 6, f"silhouette by crop, {method}", Interval.of(of_runs(folder, method)["silhouette"])


def omniglot(folder: Path, scores: Comparison) -> Iterator[Finding]:
    yield from leads(1, scores, ["maml", "mmaml"])


def yields(folder: Path, scores: Comparison) -> Iterator[Finding]:
    yield from leads(4, scores, ["deep-gp"])


def regimes(folder: Path, scores: Comparison) -> Iterator[Finding]:
    def accuracy(method: str, hard: bool) -> pd.DataFrame:
        return scores.by_unit(method, scores.shots, hard=hard)

    for learner in ("maml", "protonet"):
        for claim, method in ((7, f"{learner} random"), (8, f"{learner} mixed")):
            fall = accuracy(method, True) - accuracy(method, False)
            yield claim, f"{method}: hard tests minus random tests", Interval.of_table(fall)
        for hard, tests in enumerate(("random", "hard")):
            for claim, regime in ((8, "mixed"), (9, "hard")):
                gain = accuracy(f"{learner} {regime}", bool(hard)) - accuracy(f"{learner} random", bool(hard))
                yield claim, f"{learner} {regime} minus {learner} random, on {tests} tests", Interval.of_table(gain)


def batches(folder: Path, scores: Comparison) -> Iterator[Finding]:
    ratio = pd.read_csv(folder / "runs.csv").eval("variance_diverse / variance_random")
    yield 10, "gradient variance, diverse over random, at the same weights", Interval.of(ratio)
    yield 10, "accuracy, diverse minus random", scores.difference("diverse", "random", scores.shots)


def nearness(folder: Path, scores: Comparison) -> Iterator[Finding]:
    """The score to reach is, for each target, the lower of the two runs' best scores."""
    curves = pd.read_csv(folder / "learning.csv").pivot_table("accuracy", "step", ["method", "fold"])
    goal = np.minimum(curves["near"].max(), curves["all"].max())
    near, every = ((curves[method] >= goal).idxmax() for method in ("near", "all"))
    yield 10, "steps to the same score, near minus all", Interval.of(near - every)
    yield 10, "best accuracy, near minus all", Interval.of(curves["near"].max() - curves["all"].max())
    yield 10, "last accuracy, near minus all", Interval.of((curves["near"] - curves["all"]).iloc[-1])


MEASURES = {
    "central-asia": crops,
    "omniglot": omniglot,
    "omniglot-paper": forgotten,
    "forgetting-yield": forgotten,
    "us-soybean": yields,
    "spain-maize": yields,
    "cifar100": regimes,
    "cifar100-batches": batches,
    "cifar100-near": nearness,
}


def main(work: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for folder in sorted(file.parent for file in work.glob("*/summary.csv")):
        for pattern in ("summary.csv", "runs.csv", *KEPT.get(folder.name, ())):
            for file in folder.glob(pattern):
                shutil.copyfile(file, out / f"{folder.name}-{file.name}")
        if folder.name in MEASURES:
            for claim, what, (mean, margin) in MEASURES[folder.name](
                folder, Comparison(pd.read_csv(folder / "scores.csv"), {})
            ):
                rows.append((claim, folder.name, what, mean, mean - margin, mean + margin))
    table = pd.DataFrame(rows, columns=["claim", "experiment", "measure", "value", "low", "high"])
    table = table.sort_values("claim", kind="stable").round(4)
    table.to_csv(out / "claims.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
