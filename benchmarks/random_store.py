"""Writes a store of random series, 12 steps x 18 bands: python benchmarks/random_store.py STORE

With its 8 classes and positions, a task's metadata has 13 entries.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import timl_dist as timl

SAMPLES, STEPS, BANDS, CLASSES, REGIONS = 8000, 12, 18, 8, 16


def write_random_store(store: str | Path) -> None:
    rng = np.random.default_rng(0)
    names = [f"band{band}_t{step}" for band in range(BANDS) for step in range(STEPS)]
    values = pd.DataFrame(rng.standard_normal((SAMPLES, len(names))).round(4), columns=names)
    region = rng.integers(REGIONS, size=SAMPLES)
    lat, lon = 2 * region + rng.uniform(0, 0.4, (2, SAMPLES))
    table = values.join(
        pd.DataFrame({"crop": rng.integers(CLASSES, size=SAMPLES), "region": region, "lat": lat, "lon": lon})
    )
    columns = timl.Columns(label="crop", series=[f"band{band}_*" for band in range(BANDS)], groups=["region"])
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(source := Path(folder, "random.csv"), index=False)
        timl.import_table(source, store, columns)


def write_random_images(store: str | Path) -> None:
    """As in Omniglot, 28 x 28 and 20 of each class. With 49 alphabets, a task's metadata has 50 entries."""
    alphabet, character, _ = np.indices((49, 10, 20)).reshape(3, -1)
    x = np.random.default_rng(0).random((len(alphabet), 1, 28, 28), np.float32)
    timl.import_arrays(timl.Arrays(x, character, {"alphabet": alphabet.astype(str)}), store)


if __name__ == "__main__":
    write_random_store(sys.argv[1])
