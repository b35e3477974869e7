"""Draws points from a map for the user to check, and estimates areas from the checked ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from timl_dist.data import cells, frames
from timl_dist.data.files import Location
from timl_dist.data.projection import DEGREES, reproject
from timl_dist.data.rasters import in_window
from timl_dist.data.schema import Schema
from timl_dist.data.spelling import Spelling
from timl_dist.data.tables import Source, open_tables
from timl_dist.errors import RowError, listing, require
from timl_dist.maps.estimator import estimate
from timl_dist.maps.ground import hectares
from timl_dist.maps.map_file import MapFile

MAX_POINTS = 1_000_000
MIN_POINTS_A_CLASS = 2
CHECKED = Schema(label="label", lat="lat", lon="lon")


@dataclass(frozen=True)
class Areas:
    classes: pd.DataFrame
    """For each true class: hectares, and user's and producer's accuracy, each with the ends of its 95% interval."""
    accuracy: tuple[float, float, float]
    """Overall, and the ends of its interval."""
    mapped_hectares: float
    """Of all that is not nodata, which is what the areas add up to."""
    points: int
    cautions: list[str]


def draw_points(map: Location, points: int = 500, seed: int = 0) -> pd.DataFrame:
    """A stratified random sample, in random order, with an empty `label`. It hides the map's class from the checker.

    Half the points go to the classes equally, and half by their mapped area. Within one, a pixel's chance is its area.
    """
    file, rng = MapFile.open(map), np.random.default_rng(seed)
    area, kept = np.zeros(len(file.classes)), dict.fromkeys(range(len(file.classes)), np.empty((0, 3)))
    require(0 < points <= MAX_POINTS, f"The points must be from 1 to {MAX_POINTS:,}.")
    for window, classes in file.tiles():
        ground = hectares(file.grid, window)
        for number in np.unique(classes[classes >= 0]):
            rows, columns = np.nonzero((classes == number) & (ground > 0))
            area[number] += ground[rows, columns].sum()
            waits = rng.standard_exponential(len(rows)) / ground[rows, columns]
            drawn = np.vstack([kept[number], np.column_stack([waits, rows + window.row_off, columns + window.col_off])])
            kept[number] = drawn[np.argpartition(drawn[:, 0], min(points, len(drawn)) - 1)[:points]]
    least = 2 * MIN_POINTS_A_CLASS * (area > 0).sum()
    require(least, f"{map} holds only nodata.")
    require(points >= least, f"This map needs at least {least} points, and hundreds for a useful interval.")
    share = ((area > 0) / (area > 0).sum() + area / area.sum()) / 2
    counts = np.diff(np.round(np.cumsum(points * share)), prepend=0).astype(int)
    chosen = rng.permutation(np.vstack([kept[n][np.argsort(kept[n][:, 0])[:count]] for n, count in enumerate(counts)]))
    lon, lat = file.grid.degrees(chosen[:, 1], chosen[:, 2]).round(8)
    return pd.DataFrame(
        {
            "point": np.arange(len(chosen)) + 1,
            "lat": lat,
            "lon": lon,
            "label": pd.Series(dtype="str", index=range(len(chosen))),
        }
    )


def estimate_area(map: Location, checked: Source, spelling: Spelling | None = None) -> Areas:
    """`checked` is what `draw_points` gave, with each point's true class in `label`."""
    file, spelling = MapFile.open(map), spelling or Spelling()
    table, *others = open_tables(checked, CHECKED.columns, spelling)
    require(not others, "Give the checked points in one file.")
    with frames.about(table.path):
        require(set(CHECKED.columns) <= set(table.names), f"it needs the columns {listing(CHECKED.columns)}.")
        index = frames.parse(
            frames.select(table.read(CHECKED.columns), CHECKED.columns).dropna(how="all"), CHECKED, spelling
        ).index
        unchecked, index = int(index["label"].isna().sum()), index.dropna(subset="label")
        require(len(index), "no point has a label yet. Fill in what each one truly is.")
        mapped, area, pixels = _strata(file, index)
        names, truth, cautions = _true_classes(file, index["label"])
        counts = np.zeros((len(names), len(names)), int)
        np.add.at(counts, (mapped, truth), 1)
        for name, count, size in zip(file.classes, counts.sum(1), pixels, strict=False):
            require(
                count >= min(MIN_POINTS_A_CLASS, size),
                f"only {count} checked points are mapped as {name!r}. Check more.",
            )
    found = estimate(counts, np.pad(area, (0, len(names) - len(area))))
    columns: dict[str, object] = {"class": names}
    for name, (value, margin), most in zip(
        ("hectares", "users_accuracy", "producers_accuracy"), found, (area.sum(), 1, 1), strict=False
    ):
        columns |= {
            name: value,
            f"{name}_low": (value - margin).clip(0),
            f"{name}_high": (value + margin).clip(max=most),
        }
    if unchecked:
        cautions.append(f"{unchecked:,} points have no label. The estimate holds only if they were skipped at random.")
    cautions += [
        f"No point mapped as {name!r} was wrong, so the intervals leave out its errors and are too narrow. Check more."
        for number, name in enumerate(file.classes)
        if 0 < counts[number].sum() == counts[number, number] < pixels[number]
    ]
    overall, half = (float(part) for part in found.overall)
    return Areas(
        pd.DataFrame(columns),
        (overall, max(0, overall - half), min(1, overall + half)),
        float(area.sum()),
        len(index),
        cautions,
    )


def _strata(file: MapFile, index: pd.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    """The map's class at each point, and each class's hectares and pixels."""
    xy = reproject(index[["lon", "lat"]].to_numpy().T, DEGREES, file.grid.crs)
    columns, rows = np.floor(np.nan_to_num(~file.grid.transform @ xy, nan=-1)).astype(np.intp)
    mapped, (area, pixels) = np.full(len(index), -1), np.zeros((2, len(file.classes)))
    for window, classes in file.tiles():
        area += np.bincount(classes.ravel() + 1, hectares(file.grid, window).ravel(), len(area) + 1)[1:]
        pixels += np.bincount(classes.ravel() + 1, minlength=len(area) + 1)[1:]
        inside, places = in_window(window, rows, columns)
        mapped[inside] = classes.ravel()[places]
    for row in index.index[mapped < 0][:1]:
        raise RowError(row, " lies on no mapped pixel. The points must be those drawn from this map.")
    for row in index.index[pd.MultiIndex.from_arrays([rows, columns]).duplicated()][:1]:
        raise RowError(
            row, " is in the same pixel as an earlier one. Each point counts once, and needs all its digits."
        )
    return mapped, area, pixels


def _true_classes(file: MapFile, labels: pd.Series) -> tuple[list[str], NDArray[np.intp], list[str]]:
    """The names of the classes, each point's, and what the user should know of how labels were read."""
    names = list(file.classes)
    others = list({name.casefold(): name for name in sorted(set(labels[cells.positions(labels, names) < 0]))}.values())
    if not file.has_rest:
        return names + others, cells.positions(labels, names + others), []
    caution = f"The labels {listing(others, 20)} count as {names[-1]!r}."
    return names, cells.positions(labels, names) % len(names), [caution] * bool(others)
