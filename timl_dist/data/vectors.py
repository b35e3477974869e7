"""GeoJSON, GeoPackage and Shapefile, as tables whose geometry gives a position."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from timl_dist.data.projection import DEGREES, reproject
from timl_dist.data.schema import USUAL_NAMES, fold
from timl_dist.data.spelling import Spelling
from timl_dist.data.table_file import TableFile, rows_per_partition
from timl_dist.errors import InputError, listing, require

Shapes = NDArray[np.object_]


class VectorFile(TableFile):
    """It has the columns lat and lon, of a point inside each shape, unless its attributes hold a position."""

    def __init__(self, path: str, spelling: Spelling) -> None:
        self.path = path
        self.options = {
            "layer": spelling.sheet,
            "encoding": None if spelling.encoding == "utf-8" else spelling.encoding,
        }
        with self._reading():
            layers = pyogrio.list_layers(path)[:, 0]
            require(
                spelling.sheet or len(layers) == 1, f"{path} has the layers {listing(layers)}. Choose with --sheet."
            )
            info = pyogrio.read_info(path, **self.options)
        self.fields, self.crs = list(info["fields"]), info["crs"]
        has_position = any(fold(name) in USUAL_NAMES["lat"] for name in self.fields)
        self.header = self.fields + ["lat", "lon"] * (bool(info["geometry_type"]) and not has_position)

    def shapes(self) -> Shapes:
        """In the file's own projection, with None for a row that has none."""
        return np.concatenate([np.empty(0, object), *(shapes for _, shapes in self._batches([]))])

    def _parts(self, chosen: list[int]) -> Iterator[pd.DataFrame]:
        names = [self.header[index] for index in chosen]
        for frame, shapes in self._batches([name for name in names if name in self.fields]):
            if max(chosen) >= len(self.fields):
                frame["lon"], frame["lat"] = self.positions(shapes)
            yield frame[names]

    def positions(self, shapes: Shapes) -> NDArray[np.float64]:
        """(2, rows): longitudes and latitudes."""
        require(self.crs, f"{self.path} does not say its projection. A Shapefile needs its .prj file beside it.")
        return reproject(shapely.bounds(shapely.point_on_surface(shapes)).T[:2], self.crs, DEGREES)

    def _batches(self, fields: list[str]) -> Iterator[tuple[pd.DataFrame, Shapes]]:
        options: dict[str, Any] = {
            "columns": fields,
            "batch_size": rows_per_partition(len(fields) + 50),
            **self.options,
        }
        with self._reading(), pyogrio.open_arrow(self.path, use_pyarrow=True, **options) as (about, batches):
            for batch in batches:
                frame = batch.to_pandas(integer_object_nulls=True)
                written = frame.get(about["geometry_name"] or "wkb_geometry", [None] * len(frame))
                yield frame, shapely.from_wkb(np.asarray(written, object), on_invalid="ignore")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (DataSourceError, DataLayerError, UnicodeError) as error:
            raise InputError(f"{self.path} cannot be read as a vector file: {str(error)[:200]}") from None
