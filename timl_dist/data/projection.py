"""Coordinates from one projection to another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import Transformer
from pyproj.exceptions import ProjError

from timl_dist.errors import InputError

DEGREES = "EPSG:4326"


def reproject(xy: NDArray[np.float64], source: Any, target: Any) -> NDArray[np.float64]:
    """(2, points), east first. A point that the target cannot show becomes NaN."""
    try:
        moved = np.array(Transformer.from_crs(source, target, always_xy=True).transform(*xy.tolist()), float)
    except ProjError as error:
        raise InputError(f"The projection cannot be used: {str(error)[:200]}") from None
    return np.where(np.isfinite(moved).all(0), moved, np.nan)
