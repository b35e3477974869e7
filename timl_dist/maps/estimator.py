"""Area and accuracy from a stratified random sample, by Olofsson et al. (2014), Remote Sens. Environ. 148:42-57."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Z_95 = 1.96
Floats = NDArray[np.float64]


class Estimate(NamedTuple):
    value: Floats
    margin: Floats
    """Half the width of the 95% interval."""


class Estimates(NamedTuple):
    """For each true class, but for `overall`."""

    area: Estimate
    users: Estimate
    producers: Estimate
    overall: Estimate


def estimate(counts: NDArray[np.integer], mapped_area: Floats) -> Estimates:
    """counts[i, j] points are mapped as i and truly j. It is square, and a class that has no area has no points."""
    points, total = counts.sum(1, keepdims=True), mapped_area.sum()
    shares = counts / points.clip(1)
    areas = mapped_area[:, None] * shares  # equation 4
    variances = mapped_area[:, None] ** 2 * shares * (1 - shares) / (points - 1).clip(1)  # the terms of equation 10
    area, right, own = areas.sum(0), areas.diagonal(), variances.diagonal()
    with np.errstate(invalid="ignore"):
        producers = right / area
        spread = np.sqrt((1 - producers) ** 2 * own + producers**2 * (variances.sum(0) - own)) / area  # equation 7
        return Estimates(
            Estimate(area, Z_95 * np.sqrt(variances.sum(0))),
            Estimate(right / mapped_area, Z_95 * np.sqrt(own) / mapped_area),  # equations 2 and 6
            Estimate(producers, Z_95 * spread),
            Estimate(right.sum() / total, Z_95 * np.sqrt(own.sum()) / total),  # equations 1 and 5
        )
