"""Times each everyday step, on a table of the usual size and one ten times as long: python benchmarks/everyday.py

The tables are random, with 31 dates, 3 bands, 11 classes and a fifth of their values missing.
"""

import os
import tempfile
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from timing import TIML, measured

import timl_dist as timl
from timl_dist.demo.seasons import simulate
from timl_dist.training.checkpoint import write_checkpoint
from timl_dist.training.run import Run
from timl_dist.training.worker import Worker

BANDS, DATES, CLASSES = "abc", 31, 11
NAMES = [f"{band}_{date}" for band in BANDS for date in range(DATES)]
FLAGS = ["--id", "id", "--label", "crop", "--group", "region", *(f"--series={band}_*" for band in BANDS)]


def seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=2))


def time_steps(rows: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((rows, len(NAMES))).round(4), columns=NAMES).mask(
        rng.random((rows, len(NAMES))) < 0.2
    )
    region = rng.integers(rows // 1000, size=rows)
    table = table.assign(
        crop=rng.integers(CLASSES, size=rows), region=region, lat=region / 2 + rng.random(rows), lon=rng.random(rows)
    )
    table = table.reset_index(names="id")
    table.to_csv("table.csv", index=False)
    (labelled := table[: rows // 400]).to_csv("labels.csv", index=False)
    times = {"timl --help": seconds(lambda: measured(TIML, "--help"))}
    times["timl import table"] = measured(TIML, "import", "table", "table.csv", store := f"{rows}.zarr", *FLAGS)[0]
    times["building tasks"] = seconds(lambda: Run(store, "unused", {}))
    run = Run(store, "unused", {"train.compile": False})
    worker, blocks = Worker(run.plan), range(len(run.plan.validation_blocks))
    times["a validation"] = seconds(lambda: worker.validate(run.plan.initial, blocks))
    times["a checkpoint"] = seconds(lambda: write_checkpoint(run.out / "checkpoint", run.plan, run.state, []))
    (run.out / "checkpoint").unlink()
    model, positive = timl.load(timl.train(store, f"run{rows}", settings={"train.steps": 2}).out), table["crop"][0]
    times["adapt"] = seconds(lambda: model.adapt(labelled, positive=positive))
    adapted = model.adapt(labelled, positive=positive)
    times["predict"] = seconds(lambda: adapted.predict(table))
    times["timl adapt"] = measured(
        TIML, "adapt", f"run{rows}", "labels.csv", "--positive", positive, "--out", f"model{rows}"
    )[0]
    times["timl predict"] = measured(TIML, "predict", f"model{rows}", "table.csv", "--out", "scores.csv")[0]
    return times


def time_a_million() -> None:
    """On the demo's seasons: 23 dates of one band."""
    fields = simulate(1200)
    timl.import_table(
        fields, "seasons.zarr", timl.Columns(id="field", label="crop", series=["ndvi_*"], groups=["region"])
    )
    twenty, many = (
        fields.groupby(fields["crop"] == "cotton").sample(10, random_state=0),
        fields.sample(10**6, replace=True, random_state=0),
    )
    model = timl.load(timl.train("seasons.zarr", "run", settings={"train.steps": 2}).out).adapt(
        twenty, positive="cotton"
    )
    print(f"A million rows take {seconds(lambda: model.predict(many)):.2f} s.")
    for labelled in (twenty, fields):
        forest = RandomForestClassifier(random_state=0).fit(labelled.filter(like="ndvi"), labelled["crop"] == "cotton")
        took_s = seconds(partial(forest.predict_proba, many.filter(like="ndvi")))
        print(f"A forest of {len(labelled):,} labels takes {took_s:.2f} s.")
    model.save("cotton")
    for rows in (500_000, 1_000_000):
        many[:rows].to_csv("many.csv", index=False)
        print(
            "`timl predict` on {:,} rows: {:.1f} s in {:.0f} MB".format(
                rows, *measured(TIML, "predict", "cotton", "many.csv", "--out", "scores.csv")
            )
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(pd.DataFrame({rows: time_steps(rows) for rows in (8000, 80_000)}).round(3), flush=True)
        time_a_million()
