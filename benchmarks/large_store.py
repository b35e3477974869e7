"""Times a step on 2 million samples and 100,000 tasks, and on a hundredth of that: python benchmarks/large_store.py DIR

The large store is read through a cache of a quarter of its size, and the small one fits its cache. DIR needs 2 GB.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from random_store import BANDS, STEPS
from timing import CROP

import timl_dist as timl
from timl_dist.data.schema import Schema
from timl_dist.importers.destination import destination
from timl_dist.importers.writer import Contents, from_array, write_store
from timl_dist.training.events import Stepped

CLASSES, SAMPLES_PER_TASK = 4, 20
WIDTH = BANDS * STEPS


def write(path: Path, tasks: int) -> None:
    """Each site has a task for each class."""
    rng, rows = np.random.default_rng(0), np.arange(tasks * SAMPLES_PER_TASK)
    site = rows // (CLASSES * SAMPLES_PER_TASK)
    index = pd.DataFrame({"label": (rows % CLASSES).astype(str), "task": np.char.zfill(site.astype(str), 5)})
    index["lat"], index["lon"] = np.array(np.divmod(site, 250)) / 2 + rng.uniform(0.1, 0.4, (2, len(rows)))
    names = {"bands": [f"b{band}" for band in range(BANDS)], "times": list(map(str, range(STEPS)))}
    schema = Schema(label="crop", task="site", lat="lat", lon="lon", time="step", **names)
    with destination(path, False, "threads") as where:
        write_store(
            where, Contents(schema, index, from_array(rng.standard_normal((len(rows), WIDTH), np.float32), rows))
        )


def train(store: Path, steps: int, cache_mb: float, **options: Any) -> tuple[float, float, float, float]:
    """Milliseconds a step, seconds of start-up, and the megabytes that the worker and this process hold."""
    me, sizes = psutil.Process(), []

    def note(event: object) -> None:
        if isinstance(event, Stepped) and event.step == steps and options.get("workers"):
            sizes.append(max(child.memory_info().rss for child in me.children(recursive=True)) / 2**20)

    settings = {"train.steps": steps, "train.cache_mb": cache_mb, "train.compile": True}
    run = timl.train(store, store.with_name(f"run-{time.time_ns()}"), settings=settings, on_event=note, **options)
    return 1000 * run.train_seconds / (steps - 1), run.startup_seconds, sum(sizes), me.memory_info().rss / 2**20


def main(folder: Path) -> None:
    small, large = folder / "small.zarr", folder / "large.zarr"
    for store, tasks in ((small, 1000), (large, 100_000)):
        if not store.exists():
            with ProcessPoolExecutor(1) as other_process:
                other_process.submit(write, store, tasks).result()
    quarter_mb = 100_000 * SAMPLES_PER_TASK * WIDTH * 4 / 2**20 / 4
    (*_, least, _), (*_, most, held) = (train(large, 300, cache_mb, workers=1) for cache_mb in (1, quarter_mb))
    print(
        f"A cache of {quarter_mb:.0f} MB adds {most - least:.0f} MB to a worker. The coordinator holds {held:.0f} MB."
    )
    for name, steps, config in (("default model", 1000, None), ("crop.yaml", 150, CROP)):
        small_ms, large_ms = train(small, steps, 1024, config=config)[0], train(large, steps, quarter_mb, config=config)
        print(
            f"{name:14}{small_ms:6.1f} ms a step on the small store, {large_ms[0]:6.1f} on the large: "
            f"{large_ms[0] / small_ms:.2f}x, after {large_ms[1]:.0f} s of start-up",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
