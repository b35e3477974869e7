"""How much ground each pixel covers, in any projection."""

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from timl_dist.data.projection import in_space
from timl_dist.data.rasters import Grid

M2_A_HECTARE = 10_000
MAX_SPACING_M = 20_000


def hectares(grid: Grid, window: Window) -> NDArray[np.float64]:
    """(height, width), on the WGS 84 ellipsoid. It is measured at least every 20 km, and interpolated between."""
    side_m = np.sqrt(
        _measure(
            grid, np.array([window.row_off + window.height // 2]), np.array([window.col_off + window.width // 2])
        ).item()
        * M2_A_HECTARE
    )
    spacing = max(1, int(MAX_SPACING_M / side_m)) if side_m else 1
    rows, columns = (np.unique([*range(0, size, spacing), size - 1]) for size in (window.height, window.width))
    down, across = (
        np.array([np.interp(range(at[-1] + 1), at, one) for one in np.eye(len(at))]) for at in (rows, columns)
    )
    return np.asarray(down.T @ _measure(grid, rows + window.row_off, columns + window.col_off) @ across)


def _measure(grid: Grid, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float64]:
    """Half the cross product of a pixel's diagonals. One that is off the globe covers nothing."""
    x, y = np.meshgrid(columns, rows)
    a, b, c, d = (
        in_space(np.array(grid.transform @ (x + dx, y + dy)), grid.crs) for dx, dy in ((0, 0), (1, 1), (1, 0), (0, 1))
    )
    return np.nan_to_num(np.linalg.norm(np.cross(b - a, d - c), axis=-1) / 2 / M2_A_HECTARE)
