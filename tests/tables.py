"""Small simulated tables whose right answers are known."""

import numpy as np
import pandas as pd
from PIL import Image

import timl_dist as timl

CROP_COLUMNS = timl.Columns(id="field", label="crop", series=["ndvi_*", "evi_*"], groups=["region"])
YIELD_COLUMNS = timl.Columns(target="yield", features=["rain", "soil"], task="county", groups=["state"], year="year")
SMALL = {"model.hidden": [16, 16], "train.steps": 6, "train.episodes_per_step": 8, "validation.episodes": 16}
PEAK_STEP = {"wheat": 1.5, "cotton": 3.5, "rice": 5.5}


def crops(per_region=240, seed=0, regions=("north", "east", "south", "west")):
    """Each crop peaks at its own time. A region covers four map cells."""
    rng, n = np.random.default_rng(seed), per_region * len(regions)
    region, crop = np.repeat(np.arange(len(regions)), per_region), rng.integers(3, size=n)
    curve = np.exp(-((np.arange(8) - np.array(list(PEAK_STEP.values()))[crop, None]) ** 2) / 3)
    table = {
        "field": [f"f{number:04}" for number in range(n)],
        "region": np.array(regions)[region],
        "lat": 30 + 2 * region + rng.uniform(0, 1, n),
        "lon": 60 + rng.uniform(0, 1, n),
        "crop": np.array(list(PEAK_STEP))[crop],
    }
    for band, gain in (("ndvi", 0.7), ("evi", 0.4)):
        values = 0.1 + gain * curve + rng.normal(0, 0.08, curve.shape)
        values[rng.random(values.shape) < 0.1] = np.nan
        table |= {f"{band}_t{step + 1}": values[:, step] for step in range(8)}
    return pd.DataFrame(table).round(4)


def long_form(wide):
    long = pd.wide_to_long(wide, ["ndvi", "evi"], "field", "step", sep="_t").reset_index()
    long["date"] = (pd.Timestamp("2020-11-20") + pd.to_timedelta(16 * long.pop("step"), "D")).dt.strftime("%Y-%m-%d")
    return long


def counties(count=40):
    rng = np.random.default_rng(0)
    lat, lon = rng.uniform(38, 44, count).round(3), rng.uniform(-98, -88, count).round(3)
    names = [f"c{number:02}" for number in range(count)]
    return pd.DataFrame({"county": names, "state": np.where(lon < -93, "west", "east"), "lat": lat, "lon": lon})


def yields():
    """A level for each county that only its own history reveals, plus rain, a trend of 0.5 a year, and noise of 0.3."""
    rng = np.random.default_rng(1)
    table = (
        counties()
        .assign(level=rng.normal(50, 6, 40), soil=0.1)
        .merge(pd.Series(range(2000, 2014), name="year"), "cross")
    )
    table["rain"] = rng.normal(100, 20, len(table)).round(1)
    noise = rng.normal(0, 0.3, len(table))
    table["yield"] = (table.pop("level") + 0.2 * (table["rain"] - 100) + 0.5 * (table["year"] - 2000) + noise).round(2)
    return table


def imported(table, folder, columns=CROP_COLUMNS, name="table", **options):
    table.to_csv(folder / f"{name}.csv", index=False)
    return timl.import_table(folder / f"{name}.csv", folder / f"{name}.zarr", columns, **options)


def all_values(store):
    return store.read(np.arange(len(store)))


def stripes(folder, groups, classes, images, seed=0):
    """Writes noisy pictures of a pattern for each class, and returns their pixels by path."""
    rng, pixels = np.random.default_rng(seed), {}
    for group, label in np.ndindex(groups, classes):
        (folder / f"g{group}/c{label}").mkdir(parents=True)
        pattern = np.sin((0.5 + label // 2) * np.indices((8, 8))[label % 2])
        for number in range(images):
            path = f"g{group}/c{label}/{number}.png"
            pixels[path] = (128 + 80 * pattern + rng.normal(0, 15, (8, 8))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels[path]).save(folder / path)
    return pixels


def clustered(folder, clusters=8, classes=5):
    """A store of arrays whose class "3-1" is in the cluster "3"."""
    rng, names = np.random.default_rng(0), [f"{a}-{b}" for a, b in np.ndindex(clusters, classes)]
    (folder / "edges").write_text(
        "".join(f"{name[:-2]} {name}\nhalf{int(name[:-2]) % 2} {name[:-2]}\n" for name in names)
    )
    centres = 2 * rng.normal(size=(clusters, 1, 4)) + 0.4 * rng.normal(size=(clusters, classes, 4))
    x = centres.reshape(-1, 4).repeat(12, 0) + rng.normal(0, 0.3, (12 * len(names), 4))
    return timl.import_arrays(timl.Arrays(x, np.repeat(names, 12)), folder / "store", hierarchy=folder / "edges")
