"""Coordinates from one projection to another."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pyproj import Geod, Transformer
from pyproj.exceptions import ProjError

from timl_dist.errors import InputError

DEGREES = "EPSG:4326"
WGS84 = Geod(ellps="WGS84")


@lru_cache(16)
def _transformer(source: str, target: str) -> Transformer:
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise InputError(f"The projection cannot be used: {str(error)[:200]}") from None


def reproject(xy: NDArray[np.float64], source: str, target: str) -> NDArray[np.float64]:
    """(2, points), east first. A point that the target cannot show becomes NaN."""
    x, y = np.pad(xy, ((0, 0), (0, 2)))  # pyproj takes an array of one point for a number
    moved = np.array(_transformer(source, target).transform(x, y))[:, :-2]
    return np.where(np.isfinite(moved).all(0), moved, np.nan)


def in_space(xy: NDArray[np.float64], source: str) -> NDArray[np.float64]:
    """(2, ...) -> (..., 3): metres from the Earth's centre, of points on the WGS 84 ellipsoid."""
    lon, lat = np.radians(reproject(xy.reshape(2, -1), source, DEGREES)).reshape(xy.shape)
    radius = WGS84.a / np.sqrt(1 - WGS84.es * np.sin(lat) ** 2)
    return radius[..., None] * np.stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), (1 - WGS84.es) * np.sin(lat)], -1
    )
