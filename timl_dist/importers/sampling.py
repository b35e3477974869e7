"""Reads a stack's values under shapes, which are given in its pixels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import shapely
from rasterio import Affine
from rasterio.features import geometry_mask
from rasterio.windows import Window

from timl_dist.data.frames import Rows, Values
from timl_dist.data.rasters import Grid, Stack, in_window
from timl_dist.data.schema import Schema
from timl_dist.data.seasons import on_steps
from timl_dist.data.vectors import Shapes
from timl_dist.tasks.task_set import rows_by_key

TILE = 1024
MAX_PIXELS_A_POLYGON = 100
MAX_SHAPES_A_JOB = 500
RANGE_PERCENTILES = (0.5, 99.5)


def are_polygons(shapes: Shapes) -> bool:
    return bool((shapely.get_dimensions(shapes) > 0).any())


def by_tile(shapes: Shapes, rows: Rows) -> Iterator[Rows]:
    """Shapes that lie together, and so share their reads."""
    most = MAX_SHAPES_A_JOB * (1 if are_polygons(shapes) else MAX_PIXELS_A_POLYGON)
    for together in rows_by_key(pd.DataFrame(shapely.bounds(shapes[rows])[:, :2] // TILE, rows)):
        yield from np.split(together, range(most, len(together), most))


def _covered(shape: shapely.Geometry, grid: Grid, tile: Window | None = None) -> tuple[Rows, Rows]:
    """The rows and columns of the pixels whose centres it covers. One that covers none has the pixel that it is in."""
    tile = tile or Window(0, 0, grid.width, grid.height)
    low, high = (
        np.array([tile.col_off, tile.row_off]),
        np.array([tile.col_off + tile.width, tile.row_off + tile.height]),
    )
    (left, top), (right, bottom) = (np.floor(shape.bounds).astype(int).reshape(2, 2) + np.array([[0], [1]])).clip(
        low, high
    )
    if left == right or top == bottom:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    rows, columns = np.nonzero(
        geometry_mask([shape], (bottom - top, right - left), Affine.translation(left, top), invert=True)
    )
    if not len(rows) and shape.area < 4:
        x, y = np.floor(shape.point_on_surface().coords[0]).astype(int)
        rows, columns = (
            np.array([at] * bool(left <= x < right and top <= y < bottom), np.intp) for at in (y - top, x - left)
        )
    return rows + top, columns + left


def _tiles_under(shapes: Shapes, grid: Grid) -> list[Window]:
    left, top, right, bottom = (
        np.floor(shapely.total_bounds(shapes)).astype(int).clip(0, [grid.width - 1, grid.height - 1] * 2)
    )
    part = grid._replace(height=bottom - top + 1, width=right - left + 1)
    return [Window(t.col_off + left, t.row_off + top, t.width, t.height) for t in part.tiles(2 * TILE, 2 * TILE)]


def pixels(stack: Stack, step: Rows, steps: int, shapes: Shapes) -> tuple[Rows, Values]:
    """The shape that each pixel is of, and its series. A polygon's pixels are a random few, in random order."""
    if are_polygons(shapes):
        found = [np.stack(_covered(shape, stack.grid), 1) for shape in shapes]
        found = [own[np.random.default_rng(0).permutation(len(own))[:MAX_PIXELS_A_POLYGON]] for own in found]
        owner, (rows, columns) = np.repeat(np.arange(len(shapes)), list(map(len, found))), np.concatenate(found).T
    else:
        owner, (columns, rows) = (
            np.arange(len(shapes)),
            np.floor(shapely.bounds(shapely.point_on_surface(shapes)).T[:2]).astype(int),
        )
    series = np.full((len(owner), len(stack.times), len(stack.bands)), np.nan, np.float32)
    for tile in _tiles_under(shapes, stack.grid):
        inside, places = in_window(tile, rows, columns)
        if len(places):
            series[inside] = stack.read([tile], places)
    has_values = ~np.isnan(series).all((1, 2))
    return owner[has_values], on_steps(series[has_values], step, steps)


def histograms(stack: Stack, step: Rows, shapes: Shapes, schema: Schema) -> Values:
    """(shapes, steps, bands, bins): the share of each polygon's values in each bin. The end bins take those beyond."""
    counts, bins, ranges = (
        np.zeros((len(shapes), *schema.shape), np.float32),
        schema.shape[-1],
        list(schema.binned.values()),
    )
    for tile in _tiles_under(shapes, stack.grid):
        found = [_covered(shape, stack.grid, tile) for shape in shapes]
        owner = np.repeat(np.arange(len(shapes)), [len(rows) for rows, _ in found])
        rows, columns = map(np.concatenate, zip(*found, strict=True))
        _, inside = in_window(tile, rows, columns)
        for time, band, layer in stack.each_layer([tile], inside) if len(owner) else ():
            values, (low, high) = layer.astype(float), ranges[band]
            seen = ~np.isnan(values)
            number = ((values[seen] - low) / (high - low) * bins).clip(0, bins - 1).astype(np.intp)
            counts[:, step[time], band] += np.bincount(
                owner[seen] * bins + number, minlength=len(shapes) * bins
            ).reshape(-1, bins)
    return counts / counts.sum(-1, keepdims=True).clip(1)


def usual_ranges(stack: Stack) -> list[tuple[float, float]]:
    """Each band's range, less its extremes, in some windows across the grid."""
    ranges = (
        pd.DataFrame(stack.glance().reshape(-1, len(stack.bands))).quantile(np.array(RANGE_PERCENTILES) / 100).fillna(0)
    )
    return [(float(f"{low:.3g}"), float(f"{high:.3g}")) for low, high in ranges.T.to_numpy()]
