"""Runs tuning/crops.yaml in full and with ASHA, with a region held out: python benchmarks/sweeping.py CAWA_CSV [REGION]

Then it scores ASHA's winner and the default settings on that region.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import yaml
from timing import HERE, TIML, last_line

import timl_dist as timl
from timl_dist.data.store import Store
from timl_dist.evaluation.design import Design, Fold
from timl_dist.evaluation.jobs import SCORES, Job
from timl_dist.tasks.config import HoldoutConfig, TaskConfig

SEEDS = (0, 1, 2)


def main(source: str, region: str = "Khorezm") -> None:
    design = yaml.safe_load((HERE.parent / "tuning/crops.yaml").read_text())
    held_out = [f"--set=holdout.{name}" for name in ("by=group", "column=region", f"value={region}")]
    columns = timl.Columns(id="sample_id", label="label_1", series=["ndvi_doy*"], groups=["region", "year"])
    store = timl.import_table(source, "cawa.zarr", columns)
    for scheduler in ("none", "asha"):
        Path("sweep.yaml").write_text(yaml.safe_dump(design | {"scheduler": scheduler}))
        started_s = time.perf_counter()
        found = last_line(".", TIML, "sweep", "sweep.yaml", "--out", scheduler, *held_out, "--json")
        wall_s = time.perf_counter() - started_s
        steps, training_s = (sum(trial[key] for trial in found["trials"]) for key in ("steps", "train_seconds"))
        share = training_s / wall_s / len(os.sched_getaffinity(0))
        print(f"{scheduler}: AUC {found['best_score']:.4f}, {steps:,} steps, {wall_s:.0f} s, {share:.0%} training")
    score(store, region, design["settings"], found["best_settings"])


def score(store: Store, region: str, shared: dict[str, object], winner: dict[str, object]) -> None:
    variants = {"winner": winner, "defaults": {}}
    design = Design(store=store.location, variants=variants, settings=shared | {"train.compile": True}, shots=(10,))
    fold = Fold(region, HoldoutConfig(by="group", column="region", value=region))
    for name in variants:
        runs = [Job(design, TaskConfig(), "held-out", name, seed, fold).run({}).table(SCORES) for seed in SEEDS]
        means = [f"{run['value'][(run['metric'] == 'auc') & (run['shots'] == 10)].mean():.4f}" for run in runs]
        print(f"{name} on {region}, from 10 + 10 labels, for each seed: {', '.join(means)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        table = str(Path(sys.argv[1]).resolve())
        os.chdir(folder)
        main(table, *sys.argv[2:])
