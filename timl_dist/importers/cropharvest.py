"""Imports CropHarvest (Tseng et al. 2021): its labels, features and test sets, or its raw exports."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from timl_dist.data import cells, frames
from timl_dist.data.files import Location, files_named
from timl_dist.data.frames import Values
from timl_dist.data.hierarchy import Hierarchy
from timl_dist.data.rasters import ENDINGS, Grid, opened
from timl_dist.data.schema import Schema
from timl_dist.data.spelling import Spelling
from timl_dist.data.store import TEST_PART, Store
from timl_dist.data.tables import open_table
from timl_dist.errors import InputError, listing, require
from timl_dist.importers.destination import destination
from timl_dist.importers.report import IMPOSSIBLE, require_some, sift
from timl_dist.importers.shuffle import Piece, write_buckets
from timl_dist.importers.writer import Contents, write_store

EXPORTED = "vv vh b1 b2 b3 b4 b5 b6 b7 b8 b8a b9 b10 b11 b12 temperature precipitation".split()  # noqa: SIM905
BANDS = (*(band for band in EXPORTED if band not in ("b1", "b10")), "elevation", "slope", "ndvi")
MONTHS = 12
CROP, NON_CROP = "crop", "non_crop"
TEST_SETS = {"Kenya": "maize", "Brazil": "coffee", "Togo": CROP}
FILES_A_JOB = 2000
RAW = Schema(id="id", lat="lat", lon="lon", time="month", bands=BANDS, times=tuple(str(n + 1) for n in range(MONTHS)))
LABELLED = RAW.model_copy(update={"label": "label", "groups": ("country", "part")})


def import_cropharvest(
    source: Location, store: Location, *, overwrite: bool = False, scheduler: Any = "threads"
) -> Store:
    """`source` is the folder with labels.geojson. Raw exports, which have no labels, give a store to predict."""
    folder = Path(str(source)).absolute()
    with destination(store, overwrite, scheduler) as where:
        if not (folder / "labels.geojson").is_file():
            jobs = [partial(_export, file) for file in files_named(folder, ENDINGS)]
            index, loader, left_out = write_buckets(jobs, RAW, where)
            require_some(len(index), pd.concat(left_out))
            return write_store(where, Contents(RAW, index, loader, pd.concat(left_out)))
        labels, hierarchy, unusable = _labels(folder / "labels.geojson")
        tests = {
            region: sorted((folder / "test_features").glob(f"[{region[0]}{region[0].lower()}]{region[1:]}*.h5"))
            for region in TEST_SETS
        }
        reading: list[Callable[[], Piece]] = [
            *(
                partial(_features, folder / "features/arrays", labels[at : at + FILES_A_JOB])
                for at in range(0, len(labels), FILES_A_JOB)
            ),
            *(partial(_test_set, file, region) for region, found in tests.items() for file in found),
        ]
        index, loader, left_out = write_buckets(reading, LABELLED, where)
        require_some(len(index), faults := pd.concat([unusable, *left_out]))
        test_sets = {region: positive for region, positive in TEST_SETS.items() if tests[region]}
        return write_store(where, Contents(LABELLED, index, loader, faults, hierarchy, test_sets=test_sets))


def _labels(path: Path) -> tuple[pd.DataFrame, Hierarchy, pd.DataFrame]:
    names = ["index", "dataset", "lat", "lon", "is_crop", "label", "classification_label"]
    file = open_table(path, names, Spelling())
    with frames.about(path):
        require(set(names) <= set(file.names), f"it has no {listing(sorted(set(names) - set(file.names)))}.")
        table = frames.select(file.read([*names, "is_test"]), [*names, "is_test"])
        lat, lon = cells.numbers(table, Spelling(), ["lat", "lon"]).T
    text = table.apply(cells.text)
    is_crop, is_test = (
        text.get(name, text["index"][:0]).str.lower().isin(["1", "true"]).reindex(text.index, fill_value=False)
        for name in ("is_crop", "is_test")
    )
    broad, named = is_crop.map({True: CROP, False: NON_CROP}).astype("str"), text["label"].str.lower()
    country = _countries(lat, lon)
    label = named.fillna(broad).mask(country == "Togo", broad)  # whose task is crop against non-crop
    index = pd.DataFrame(
        {
            "id": text["index"] + "_" + text["dataset"],
            "label": label,
            "group_0": country,
            "group_1": "labels",
            "lat": lat,
            "lon": lon,
        }
    )
    faults = {
        "no index or dataset": index["id"].isna().to_numpy(),
        IMPOSSIBLE: np.any([np.isnan(lat + lon), *frames.off_the_globe(index).values()], 0),
        "is_test set": is_test.to_numpy(),
        "an unnamed crop, where one crop is tested": (
            (label == CROP) & np.isin(country, ["Kenya", "Brazil"])
        ).to_numpy(),
    }
    kept, left_out = sift(index, faults)
    group = text["classification_label"].str.lower().mask(~is_crop, NON_CROP).fillna("other")
    edges = pd.DataFrame({"parent": group, "child": named}).dropna().query("child not in [@CROP, @NON_CROP]")
    edges = (
        edges[~edges["child"].isin(group)].value_counts().reset_index().drop_duplicates("child")
    )  # its commonest group
    above = [(CROP, name) for name in sorted(set(group) - {NON_CROP, CROP})]
    return index[kept], Hierarchy([*above, *zip(edges["parent"], edges["child"], strict=True)]), left_out


def _countries(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The smallest bounding box that holds each point. A test region takes all that its box holds."""
    boxes = pd.read_csv(str(files(__package__) / "country_boxes.csv"), keep_default_na=False)
    boxes["rank"] = -(boxes["east"] - boxes["west"]) * (boxes["north"] - boxes["south"]) + 1e6 * boxes["country"].isin(
        TEST_SETS
    )
    found = np.full(len(lat), "elsewhere", object)
    for box in boxes.sort_values("rank", kind="stable").itertuples():
        found[(lat >= box.south) & (lat <= box.north) & (lon >= box.west) & (lon <= box.east)] = box.country
    return found


@contextmanager
def _hdf5(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path) as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path} cannot be read as CropHarvest's: {str(error)[:200]}") from None


def _series(array: Any, path: Path) -> Values:
    require(
        array.shape[-2:] == (MONTHS, len(BANDS)),
        f"{path} holds the shape {array.shape}, not {MONTHS} months of {len(BANDS)} bands.",
    )
    values = np.asarray(array, np.float32).reshape(-1, MONTHS * len(BANDS))
    return np.where(np.isinf(values), np.float32("nan"), values)


def _features(folder: Path, index: pd.DataFrame) -> Piece:
    values = np.full((len(index), LABELLED.inputs.width), np.nan, np.float32)
    for row, name in enumerate(index["id"]):
        if (path := folder / f"{name}.h5").parent == folder and path.is_file():
            with _hdf5(path) as file:
                values[row] = _series(file["array"], path)[0]
    kept, left_out = sift(index, {"no features": np.isnan(values).all(1)})
    return index[kept], values[kept], left_out


def _test_set(path: Path, region: str) -> Piece:
    with _hdf5(path) as file:
        values, (y, lat, lon) = (
            _series(file["x"], path),
            (np.asarray(file[name], float) for name in ("y", "lats", "lons")),
        )
    require(y.shape == lat.shape == lon.shape == values.shape[:1], f"{path} has arrays of different lengths.")
    positive = TEST_SETS[region]
    label = np.where(y == 1, positive, NON_CROP if positive == CROP else f"not {positive}")
    index = pd.DataFrame(
        {
            "id": [f"{path.stem}/{n}" for n in range(len(y))],
            "label": label,
            "group_0": region,
            "group_1": TEST_PART,
            "lat": lat,
            "lon": lon,
        }
    )
    kept, left_out = sift(index, {"no label": y < 0, "no values": np.isnan(values).all(1)})
    return index[kept], values[kept], left_out


def _export(path: str) -> Piece:
    """Prepared as the released features were, whose "NDVI" comes from B7 and B3."""
    with opened(path) as file:
        layers = MONTHS * len(EXPORTED) + 2
        require(file.count == layers, f"{path} has {file.count} bands, where a raw export has {layers}.")
        raw = file.read(masked=True).astype(float).filled(np.nan).reshape(layers, -1).T
        rows, columns = np.indices(file.shape).reshape(2, -1)
        lon, lat = Grid.of(file).degrees(rows, columns)
    by_band = dict(zip(EXPORTED, raw[:, :-2].reshape(-1, MONTHS, len(EXPORTED)).transpose(2, 0, 1), strict=True))
    by_band |= {"elevation": raw[:, -2:-1].repeat(MONTHS, 1), "slope": raw[:, -1:].repeat(MONTHS, 1)}
    high, low = by_band["b7"], by_band["b3"]
    by_band["ndvi"] = np.divide(high - low, high + low, out=0 * (high + low), where=high + low > 0)
    values = np.stack([by_band[band] for band in BANDS], -1).reshape(len(raw), -1).astype(np.float32)
    index = pd.DataFrame(
        {"id": [f"{Path(path).stem}/{r}/{c}" for r, c in zip(rows, columns, strict=True)], "lat": lat, "lon": lon}
    )
    kept, left_out = sift(index, {"no values": np.isnan(values).all(1)})
    return index[kept], values[kept], left_out
