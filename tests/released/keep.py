"""Keeps a small example of each thing that this version stores: python -m tests.released.keep

Run it for a release that raises a format's version. An archive of an earlier release is never made again.
"""

import contextlib
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import timl_dist as timl
from tests import tables
from tests.rasters import crop_scene
from tests.running import trained
from timl_dist.training.events import Stepped

OWN_CODE = (
    "from torch import nn\n\n\ndef make():\n    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5))\n"
)
TINY = tables.SMALL | {"model.hidden": [4, 4], "model.recurrent": 4, "train.lr": 0.01}
NO_ENCODER = {"learner.film": "none"}
"""The encoder has a fixed size, and would be most of each file."""
RUNS = {
    "kernel": ("crops", {}),
    "lstm": ("crops", {"model.backbone": "lstm", "model.hidden": [4], **NO_ENCODER}),
    "forecast": ("yields", NO_ENCODER),
    "forecast-by-gradient": ("yields", {"method": "no-encoder"}),
    "protonet": ("pictures", {"method": "protonet", "tasks.way": 2}),
    "own": ("arrays", {"method": "maml", "model.factory": "released_code:make"}),
}
SWEEP = {"search": "grid", "space": {"train.lr": [0.01, 0.02]}, "settings": TINY | NO_ENCODER}
EXPERIMENT = {"methods": ["kernel", "forest"], "shots": [2], "draws": 1, "settings": TINY}
STOPPED_AT = 3


def stop(event):
    if isinstance(event, Stepped) and event.step == STOPPED_AT:
        raise KeyboardInterrupt


def make_stores(scratch):
    tables.stripes(scratch / "pictures", 1, 3, 10)
    yields = tables.yields().query("county < 'c12'")
    stores = {
        "crops": tables.imported(tables.crops(regions=("north", "south")), scratch, hierarchy="fao"),
        "yields": tables.imported(yields, scratch, tables.YIELD_COLUMNS, "yields"),
        "pictures": timl.import_images([scratch / "pictures"], scratch / "pictures.zarr", size=8),
        "arrays": tables.clustered(scratch, 1),
    }
    for name, store in stores.items():
        shutil.copytree(store.location, f"stores/{name}")
    return stores


def make_all(scratch):
    stores = make_stores(scratch)
    Path("released_code.py").write_text(OWN_CODE)
    for name, (store, settings) in RUNS.items():
        trained(stores[store], f"runs/{name}", TINY | settings)
        positive = "rice" if store == "crops" else None
        model = timl.load(f"runs/{name}", trust_code=True).adapt(
            stores[store].samples(some(stores[store])), positive=positive
        )
        model.save(f"models/{name}")
        model.predict(stores[store]).to_csv(f"models/{name}.csv", index=False)
    with contextlib.suppress(KeyboardInterrupt):
        trained(stores["crops"], "stopped", TINY | NO_ENCODER, on_event=stop)
    timl.sweep(SWEEP, "sweep", store="stores/crops")
    timl.experiment(EXPERIMENT, "experiment", store="stores/crops")
    crop_scene(scratch / "stack", 6, 8)
    timl.make_map("models/kernel", scratch / "stack", "map.tif", scale=1e-4)
    timl.draw_points("map.tif", 12).to_csv("points.csv", index=False)


def some(store):
    return store.index.index.to_numpy()[::3]


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"{version('timl-dist')}.zip").resolve()
    assert not archive.exists(), f"{archive.name} exists."
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch, contextlib.chdir(kept):
        make_all(Path(scratch))
        # These name the folder that they were made in, or hold nothing that is read again.
        for pattern in ("**/result.json", "**/*.png", "**/*.svg", "**/*.html", "mlflow.db", "**/.*lock"):
            for file in Path().glob(pattern):
                file.unlink()
        design = Path("experiment/experiment.yaml")
        design.write_text(design.read_text().replace(f"{Path.cwd()}/", ""))
        for folder in ("mlruns", "__pycache__"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.make_archive(str(archive.with_suffix("")), "zip")
