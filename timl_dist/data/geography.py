"""Positions on the globe."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

EARTH_RADIUS_M = 6_371_000
SAME_PLACE_M = 100
CELL_DEGREES = 0.5

Points = NDArray[np.float64]


def _lat_lon(index: pd.DataFrame) -> Points:
    return np.array(
        [index[role].to_numpy(float) if role in index else np.full(len(index), np.nan) for role in ("lat", "lon")],
        float,
    )


def points(index: pd.DataFrame) -> Points:
    """(rows, 3): unit vectors, NaN where a row has no position."""
    lat, lon = np.radians(_lat_lon(index))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat) + 0 * lon], 1)


def degrees(vectors: Points) -> tuple[Points, Points]:
    """The latitude and longitude that vectors of any length point at."""
    x, y, z = vectors.T
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def map_cells(index: pd.DataFrame, size_degrees: float) -> NDArray[np.int64]:
    """Each row's map cell, numbered from south to north and west to east, or -1 where it has no position."""
    lat, lon = _lat_lon(index)
    number = (lat + 90) // size_degrees * np.ceil(360 / size_degrees) + (lon + 180) % 360 // size_degrees
    return np.nan_to_num(number, nan=-1).astype(np.int64)


def search_tree(vectors: Points) -> Any:
    from scipy.spatial import KDTree  # slow to import, and most commands look for no neighbours

    return KDTree(vectors)


def at_same_place(these: Points, others: Points) -> NDArray[np.bool_]:
    """Marks those of `these` that lie within 100 m of any of the others."""
    marked, located = np.zeros(len(these), bool), ~np.isnan(these[:, 0])
    distinct = pd.DataFrame(others).dropna().drop_duplicates().to_numpy()  # a k-d tree is slow on repeated points
    distance, _ = search_tree(distinct).query(these[located], distance_upper_bound=SAME_PLACE_M / EARTH_RADIUS_M)
    marked[located] = np.isfinite(distance)
    return marked


def shared_between(vectors: Points, group: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Marks the points that lie within 100 m of a point of another group. Groups are numbered from 0."""
    marked = np.zeros(len(vectors), bool)
    for bit in range(int(group.max(initial=0)).bit_length()):  # any two groups differ in some bit
        high = (group >> bit & 1).astype(bool)
        for side in (high, ~high):
            marked[side] |= at_same_place(vectors[side], vectors[~side])
    return marked
