"""Imports a raster stack at labelled points or polygons."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from timl_dist.data.files import Location
from timl_dist.data.rasters import Stack
from timl_dist.data.schema import Schema
from timl_dist.data.seasons import OUTSIDE, one_season
from timl_dist.data.spelling import Spelling
from timl_dist.data.store import Store
from timl_dist.errors import require
from timl_dist.importers import sampling
from timl_dist.importers.calendar import Calendar, check_size, with_steps
from timl_dist.importers.columns import Columns
from timl_dist.importers.destination import destination
from timl_dist.importers.hierarchy import read_hierarchy
from timl_dist.importers.places import read_places
from timl_dist.importers.report import require_some, sift
from timl_dist.importers.shuffle import write_buckets
from timl_dist.importers.writer import Contents, write_store

DEFAULT_BINS = 32


def import_rasters(
    rasters: Location | Sequence[Location],
    places: Any,
    store: Location,
    columns: Columns,
    *,
    bands: Sequence[str] = (),
    scale: float | None = None,
    nodata: Sequence[float] = (),
    crs: str | None = None,
    bins: int | None = None,
    ranges: Sequence[tuple[float, float]] = (),
    hierarchy: Location | None = None,
    calendar: Calendar | None = None,
    spelling: Spelling | None = None,
    overwrite: bool = False,
    scheduler: Any = "threads",
) -> Store:
    """`places` is a vector file, or a table of points whose coordinates are degrees or in `crs`.

    A point gives its pixel. A polygon gives some of its pixels or, with a target or `bins`, a histogram of each band
    and time. `ranges` has the range of the bins, for all bands or for each.
    """
    spelling = spelling or Spelling()
    with destination(store, overwrite, scheduler) as where:
        relations = read_hierarchy(hierarchy, spelling) if hierarchy else None
        stack = Stack.open(rasters, scale, nodata, spelling)
        # The files of a lone band share all the words of their names, of which the last is most often the band.
        stack = stack.choose(
            bands or (stack.bands if len(stack.bands) > 1 else [stack.bands[0].split("_")[-1] or "band"])
        )
        schema, index, shapes, left_out = read_places(places, columns, crs, stack.grid, spelling)
        schema = with_steps(
            schema.model_copy(update={"bands": stack.bands, "time": "date"}), stack.times, calendar or Calendar()
        )
        is_binned = sampling.are_polygons(shapes) and bool(schema.target or bins)
        require(is_binned or not (bins or ranges), "--bins and --range need polygons, and --range a target or --bins.")
        steps, stored = len(schema.times), schema
        if is_binned:
            stored = _binned(schema, bins or DEFAULT_BINS, ranges or sampling.usual_ranges(stack))
        elif sampling.are_polygons(shapes):
            stored = schema.model_copy(update={"parcel": "polygon"})
        require(
            schema.season or not schema.year or index["year"].nunique() == 1,
            "The labels are of several years. Say on which day a season starts, such as --season 09-01.",
        )
        years = index["year"].to_numpy(int) if schema.season and schema.year else np.full(len(index), -1)
        jobs = []
        for year in np.unique(years).tolist():
            step = one_season(stack.times, schema, None if year < 0 else year)
            own = stack.choose(stack.bands, np.array(stack.times)[step != OUTSIDE].tolist())
            for rows in sampling.by_tile(shapes, np.flatnonzero(years == year)):
                jobs.append(
                    partial(_samples, own, step[step != OUTSIDE], steps, index.iloc[rows], shapes[rows], stored)
                )
        index, loader, empty = write_buckets(jobs, stored, where)
        left_out = pd.concat([left_out, *empty]).sort_values("row")
        require_some(len(index), left_out)
        return write_store(where, Contents(stored, index, loader, left_out, relations))


def _binned(schema: Schema, bins: int, ranges: Sequence[tuple[float, float]]) -> Schema:
    bands = schema.bands
    require(bins >= 2, "--bins must be 2 or more.")
    require(len(ranges) in (1, len(bands)), f"Give --range once, or for each of the {len(bands)} bands in order.")
    require(all(-np.inf < low < high < np.inf for low, high in ranges), "A --range goes from its low to its high end.")
    binned = dict(zip(bands, list(ranges) * len(bands), strict=False))
    update = {"shape": (len(schema.times), len(bands), bins), "binned": binned, "bands": (), "times": (), "time": None}
    check_size(schema := schema.model_copy(update=update))
    return schema


def _samples(
    stack: Stack, step: Any, steps: int, index: pd.DataFrame, shapes: Any, schema: Schema
) -> tuple[pd.DataFrame, Any, pd.DataFrame]:
    """The index and the values of the samples that these shapes give, and the shapes that give none."""
    if schema.binned:
        values = sampling.histograms(stack, step, shapes, schema)
        owner = np.flatnonzero(values.any((1, 2, 3)))
        values = values[owner]
    else:
        owner, values = sampling.pixels(stack, step, steps, shapes)
    _, left_out = sift(index, {"no values": np.bincount(owner, minlength=len(index)) == 0})
    index = index.iloc[owner]
    if schema.parcel:
        number = index.groupby(owner).cumcount().map("/{:02}".format).astype("str")
        index = index.assign(parcel=index["id"].array, id=index["id"].array + number.array)
    return index, values.reshape(len(values), schema.inputs.width), left_out
