"""Imports the yield histograms of You et al. (2017)."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from timl_dist.data import frames
from timl_dist.data.archives import open_zip
from timl_dist.data.files import Location, as_path
from timl_dist.data.schema import Schema
from timl_dist.data.store import Store
from timl_dist.errors import InputError, listing, require
from timl_dist.importers.calendar import check_size
from timl_dist.importers.destination import destination
from timl_dist.importers.report import IMPOSSIBLE, missing_roles, require_some, sift
from timl_dist.importers.writer import Contents, from_array, store_order, write_store

NAMES = ("output_image", "output_yield", "output_year", "output_index", "output_locations")
ROWS_AT_ONCE = 256


def import_histograms(
    source: Location, store: Location, *, until: int | None = None, overwrite: bool = False, scheduler: Any = "threads"
) -> Store:
    """`until` is the number of time steps to keep."""
    require(as_path(source).is_file(), f"{source} is no file.")
    with (
        destination(store, overwrite, scheduler) as where,
        frames.about(source),
        tempfile.TemporaryDirectory() as folder,
    ):
        images, *columns = _unpack(source, Path(folder))
        shapes = [(len(images), *rest) for rest in ((), (), (2,), (2,))]
        require(
            images.ndim == 4 and [one.shape for one in columns] == shapes,
            "its arrays do not have the shapes of yield histograms.",
        )
        require(until is None or 0 < until <= images.shape[2], f"--until must be from 1 to {images.shape[2]}.")
        target, year, codes, locations = (np.asarray(column, float) for column in columns)
        state, county = (
            pd.Series(code).map("{:.0f}".format).astype("str").str.zfill(digits)
            for code, digits in zip(codes.T, (2, 3), strict=True)
        )
        index = pd.DataFrame(
            {
                "target": target,
                "year": year,
                "group_0": state,
                "task": state + county,
                "lon": locations[:, 0],
                "lat": locations[:, 1],
            }
        )
        series = images[:, :, :until].swapaxes(1, 2)
        schema = Schema(
            target="yield",
            year="year",
            task="county",
            groups=("state",),
            lat="lat",
            lon="lon",
            shape=series.shape[1:],
            nodata=(),
        )
        check_size(schema)
        is_finite = np.concatenate(
            [np.isfinite(series[at : at + ROWS_AT_ONCE]).all((1, 2, 3)) for at in range(0, len(series), ROWS_AT_ONCE)]
            or [[]]
        )
        faults = {
            IMPOSSIBLE: np.any(list(frames.off_the_globe(index).values()), 0),
            "a value that is not finite": is_finite == 0,
        }
        kept, left_out = sift(index, missing_roles(index, schema) | faults)
        require_some(kept.sum(), left_out)
        order = np.flatnonzero(kept)[store_order(index[kept], schema)]
        return write_store(where, Contents(schema, index.iloc[order], from_array(series, order), left_out))


def _unpack(source: Location, folder: Path) -> list[NDArray[Any]]:
    """To disk, so that the histograms need not fit in memory."""
    with as_path(source).open("rb") as file, open_zip(file, source) as archive:
        missing = [name for name in NAMES if f"{name}.npy" not in archive.namelist()]
        require(not missing, f"it has no array {listing(missing)}.")
        for name in NAMES:
            with archive.open(f"{name}.npy") as packed, (folder / name).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
    try:
        arrays = [np.load(folder / name, "r", allow_pickle=False) for name in NAMES]
    except (ValueError, EOFError) as error:
        raise InputError(f"an array cannot be read: {error}") from None
    require(all(array.dtype.kind in "fiu" for array in arrays), "its arrays must hold numbers.")
    return arrays
