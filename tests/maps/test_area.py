from pathlib import Path

import numpy as np
import pytest
import rasterio
from pyproj import Geod
from rasterio.windows import Window

import timl_dist as timl
from tests.running import command
from timl_dist.data.rasters import Grid
from timl_dist.maps.estimator import estimate
from timl_dist.maps.ground import hectares
from timl_dist.maps.map_file import MapFile, write_map

GRID = Grid("EPSG:4326", rasterio.Affine(0.1, 0, 10, 0, -0.5, 70), 100, 100)
BAND_HA = [
    abs(Geod(ellps="WGS84").polygon_area_perimeter([0, 0.1, 0.1, 0], [y, y, y - 0.5, y - 0.5])[0]) / 1e4
    for y in 70 - np.arange(100) / 2
]


@pytest.fixture
def truth():
    """Rice grows mostly in the north, where pixels are small. The map overstates it, as one from few labels does."""
    rng = np.random.default_rng(0)
    is_rice = rng.random((100, 100)) < np.linspace(0.4, 0, 100)[:, None]
    classes = (rng.random(is_rice.shape) > np.where(is_rice, 0.75, 0.25)).astype(np.float32)
    write_map(
        Path("map.tif"),
        Path(),
        GRID,
        [(Window(0, 0, 100, 100), np.stack([1 - classes, classes]))],
        ["rice", "not rice"],
        True,
    )
    return is_rice


def checked(truth, seed=0, points=300):
    drawn = timl.draw_points("map.tif", points, seed)
    columns, rows = ~GRID.transform @ drawn[["lon", "lat"]].to_numpy().T
    return drawn.assign(label=np.where(truth[rows.astype(int), columns.astype(int)], "Rice", "wheat"))


def test_the_estimator_gives_the_papers_worked_example():
    """Olofsson et al. 2014, section 5."""
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    found = estimate(counts, np.array([18_000, 13_500, 288_000, 580_500.0]))
    np.testing.assert_allclose(found.area, [[21_158, 11_686, 285_770, 581_386], [6158, 3756, 15_510, 16_282]], atol=1)
    np.testing.assert_allclose(found.users, [[0.88, 0.73, 0.93, 0.96], [0.07, 0.10, 0.04, 0.02]], atol=0.005)
    np.testing.assert_allclose(found.producers.value, [0.75, 0.85, 0.93, 0.96], atol=0.005)
    np.testing.assert_allclose([*found.overall, found.producers.margin[0]], [0.95, 0.02, 0.21], atol=0.005)


def test_pixels_have_their_true_area_in_any_projection():
    np.testing.assert_allclose(hectares(GRID, Window(0, 0, 100, 100))[:, 7], BAND_HA, rtol=1e-4)
    equal_area = Grid("EPSG:3035", rasterio.Affine(100, 0, 5e6, 0, -100, 4e6), 512, 512)
    np.testing.assert_allclose(hectares(equal_area, Window(0, 0, 512, 512)), 1, rtol=1e-6)
    mercator = Grid("EPSG:3857", rasterio.Affine(100, 0, 0, 0, -100, 8_399_738), 2, 2)  # at 60 degrees
    np.testing.assert_allclose(hectares(mercator, Window(0, 0, 2, 2)), 0.25, rtol=0.005)


def test_the_interval_covers_the_truth_95_times_in_100_where_a_pixel_count_is_far_off(truth, monkeypatch):
    file = MapFile.open("map.tif")
    ((window, classes),) = file.tiles()
    ground = hectares(GRID, window)
    monkeypatch.setattr(MapFile, "open", lambda _: file)  # so that the map is read and measured once
    monkeypatch.setattr(MapFile, "tiles", lambda _: [(window, classes)])
    monkeypatch.setattr("timl_dist.maps.area.hectares", lambda *_: ground)
    true_ha = truth.sum(1) @ BAND_HA
    found = np.array(
        [timl.estimate_area("map.tif", checked(truth, seed)).classes.iloc[0, 1:4] for seed in range(1000)], float
    )
    assert 0.93 <= np.mean((found[:, 1] < true_ha) & (true_ha < found[:, 2])) <= 0.97
    assert found[:, 0].mean() == pytest.approx(true_ha, rel=0.02)
    assert (classes == 0).sum(1) @ BAND_HA > 1.8 * true_ha


def test_no_area_is_given_without_checked_points(truth):
    drawn = command("area", "map.tif", "--out", "points.csv")
    assert drawn.returncode == 0 and " ha" not in drawn.stdout
    assert "--overwrite" in command("area", "map.tif", "--out", "points.csv").stderr
    with pytest.raises(timl.InputError, match="no point has a label"):
        timl.estimate_area("map.tif", "points.csv")


def test_odd_points_are_refused_or_named(truth):
    points = checked(truth)
    for table, message in (
        (points.assign(lon=0), "row 1 lies on no mapped pixel"),
        (points[:2], "only . checked"),
        (points.iloc[[*range(300), 0]], "row 301 is in the same pixel"),
    ):
        with pytest.raises(timl.InputError, match=message):
            timl.estimate_area("map.tif", table)
    cautions = timl.estimate_area("map.tif", points.assign(label=points["label"][:200])).cautions
    assert [caution[:28] for caution in cautions] == ["The labels 'wheat' count as ", "100 points have no label. Th"]
