"""Small raster stacks and vector files."""

import numpy as np
import pandas as pd
import pyogrio.raw
import rasterio
import shapely

from tests import tables

UTM = "EPSG:32723"
CORNER = rasterio.Affine(30, 0, 400_000, 0, -30, 8_600_000)
DATES = [str(day) for day in np.datetime64("2020-12-06") + 16 * np.arange(8)]


def write_raster(path, layers, names=(), crs=UTM, transform=CORNER, **options):
    count, height, width = layers.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, layers.dtype, **options) as file:
        file.write(layers)
        for number, name in enumerate(names, 1):
            file.set_band_description(number, name)


def write_stack(folder, values, dates=DATES, bands=("NDVI", "EVI"), **options):
    """`values` is (dates, bands, rows, columns)."""
    folder.mkdir(exist_ok=True)
    for date, layers in zip(dates, values, strict=True):
        for band, layer in zip(bands, layers, strict=True):
            write_raster(folder / f"S2_T23_{date}_{band}.tif", layer[None], nodata=-9999, **options)
    return folder


def write_vector(path, table, shapes, crs=UTM):
    columns = [column.to_numpy(object if pd.api.types.is_string_dtype(column) else None) for _, column in table.items()]
    pyogrio.raw.write(
        str(path), shapely.to_wkb(shapes), columns, list(table), geometry_type=shapes[0].geom_type, crs=crs
    )


def box(top, left, height, width):
    """Around these pixels."""
    return shapely.box(*CORNER @ (left, top + height), *CORNER @ (left + width, top))


def crop_scene(folder, height=30, width=40):
    """A stack of `tables.crops`, times 10,000, and its pixels as a table. The first has no values, and the next one."""
    table = tables.crops(height * width, seed=5, regions=("new",))
    series = table.columns[5:]
    table.loc[0, series] = table.loc[1, series[1:]] = np.nan
    values = (table[series] * 10_000).round().fillna(-9999).to_numpy(np.int16).T.reshape(2, 8, height, width)
    write_stack(folder, values.swapaxes(0, 1), [f"t{step + 1}" for step in range(8)])
    return table
