"""A stack of GeoTIFF files on one grid, with the band and time of each layer."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePath
from typing import Any, NamedTuple, Self

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from timl_dist.data import cells
from timl_dist.data.files import Location, absolute, files_named
from timl_dist.data.projection import DEGREES, reproject
from timl_dist.data.schema import MAX_VALUES_PER_SAMPLE, fold
from timl_dist.data.spelling import Spelling
from timl_dist.errors import InputError, listing, require, suggestion

ENDINGS = (".tif", ".tiff", ".vrt")
DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d(?:[-_.]\d\d[-_.]\d\d|[01]\d[0-3]\d)|\d\d[-_.]\d\d[-_.](?:19|20)\d\d)(?:T\d{6})?(?!\d)"
)
DAY_OF_YEAR = re.compile(r"(?:(?<![a-z])a|doy)((?:19|20)\d\d)([0-3]\d\d)(?!\d)")
LAST_NUMBER = re.compile(r"(?:(?<![a-z])(?:t|doy))?(\d+)(?=\D*$)")
WITHOUT_PROJECTION = {"georef_sources": "none"}
"""Looking a projection up is most of the time that opening a file takes."""
USUAL_NODATA = -9999.0


def _hush_rasterio() -> None:
    """For good, since threads cannot switch a warning off for a while. `Grid.of` refuses a file with no projection."""
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


_hush_rasterio()  # a worker is handed a stack that is open already


class Layer(NamedTuple):
    path: str
    number: int
    """In its file, from 1."""
    band: str
    time: str


class Grid(NamedTuple):
    crs: str
    transform: Any
    height: int
    width: int

    @classmethod
    def of(cls, file: Any) -> "Grid":
        require(file.crs, f"{file.name} does not say its projection.")
        return cls(file.crs.to_wkt(), file.transform, file.height, file.width)

    def degrees(self, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float64]:
        """(2, pixels): the longitudes and latitudes of their centres."""
        return reproject(np.array(self.transform @ (columns + 0.5, rows + 0.5)), self.crs, DEGREES)

    def tiles(self, height: int, width: int) -> list[Window]:
        return [
            Window(left, top, min(width, self.width - left), min(height, self.height - top))
            for top in range(0, self.height, height)
            for left in range(0, self.width, width)
        ]


def in_window(window: Window, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Marks the pixels that lie in it, and gives their places there, counted along each row in turn."""
    down, across = rows - window.row_off, columns - window.col_off
    inside = (down >= 0) & (down < window.height) & (across >= 0) & (across < window.width)
    return inside, (down * window.width + across)[inside]


@contextmanager
def opened(path: str, **options: str) -> Iterator[Any]:
    try:
        with rasterio.open(path, **options) as file:
            yield file
    except RasterioError as error:
        raise InputError(f"{path} cannot be read as a raster: {str(error.__cause__ or error)[:200]}") from None


@dataclass(frozen=True)
class Stack:
    layers: tuple[Layer, ...]
    bands: tuple[str, ...]
    times: tuple[str, ...]
    grid: Grid
    block: tuple[int, int]
    """The height and width of the pieces that the first file is stored in."""
    scale: float | None = None
    """In place of the files' own scale and offset."""
    nodata: tuple[float, ...] = (USUAL_NODATA,)

    @classmethod
    def open(
        cls,
        sources: Location | Sequence[Location],
        scale: float | None = None,
        nodata: Sequence[float] = (),
        spelling: Spelling | None = None,
    ) -> Self:
        """A source is a file, a folder or a pattern."""
        require(scale is None or 0 < scale < np.inf, f"The scale must be above 0, but is {scale}.")
        _hush_rasterio()  # again, to come before any filter that the caller has set since
        given = [sources] if isinstance(sources, Location) else sources
        paths = list(dict.fromkeys(absolute(file) for source in given for file in files_named(source, ENDINGS)))
        named, grids, blocks = [], [], []
        for path in paths:
            with opened(path) as file:
                grids.append(Grid.of(file))
                blocks.append(file.block_shapes[0])
                is_alike = grids[-1][2:] == grids[0][2:] and file.crs == rasterio.CRS.from_wkt(grids[0].crs)
                require(
                    is_alike and (~grids[0].transform @ file.transform).almost_equals(rasterio.Affine.identity(), 1e-3),
                    f"{path} is on another grid than {paths[0]}. Warp or mosaic the files onto one, as gdalwarp does.",
                )
                named += [(path, number, text or "") for number, text in enumerate(file.descriptions, 1)]
            require(len(named) <= MAX_VALUES_PER_SAMPLE, f"The rasters have over {MAX_VALUES_PER_SAMPLE:,} layers.")
        layers = _name_layers(named, spelling or Spelling())
        bands, times = (
            sorted({layer.band for layer in layers}),
            sorted({layer.time for layer in layers}, key=cells.time_order),
        )
        return cls(layers, tuple(bands), tuple(times), grids[0], blocks[0], scale, (USUAL_NODATA, *nodata))

    def choose(self, bands: Sequence[str], times: Sequence[str] | None = None) -> Self:
        """These bands, in this order. A name may end in what led to a time in a table's columns, as "ndvi_doy" does."""
        bands, times = tuple(map(fold, bands)), self.times if times is None else tuple(times)
        renamed = {}
        for band in bands:
            spellings = [band, re.sub(r"[_-](t|doy|day|d)$", "", band)]
            found = [name for name in spellings if name in self.bands]
            if len(bands) == len(self.bands) == 1 and (not self.bands[0] or spellings[1] in self.bands[0].split("_")):
                found = list(self.bands)  # a lone band's name is all the words of its files' names
            if not found:
                raise InputError(f"there is no band {band!r} among the rasters. {suggestion(band, self.bands)}")
            renamed[found[0]] = band
        require(len(renamed) == len(bands), "a band is named twice.")
        layers = [layer._replace(band=renamed[layer.band]) for layer in self.layers if layer.band in renamed]
        kept = tuple(layer for layer in layers if layer.time in times)
        return replace(self, layers=kept, bands=bands, times=times)

    def each_layer(
        self, windows: Sequence[Window], pixels: Any = slice(None)
    ) -> Iterator[tuple[int, int, NDArray[np.float32]]]:
        """The position of its time and of its band, and its scaled values with NaN for nodata.

        `pixels` chooses among those of the windows, which are counted along each row in turn.
        """
        for path, own in groupby(self.layers, lambda layer: layer.path):
            with opened(path, **({} if path.lower().endswith(".vrt") else WITHOUT_PROJECTION)) as file:
                for layer in own:
                    at, raw = layer.number - 1, _in_a_line(file.read, layer, windows)[pixels]
                    scale, offset = (file.scales[at], file.offsets[at]) if self.scale is None else (self.scale, 0)
                    values = (raw * float(scale) + offset if offset else raw * float(scale)).astype(np.float32)
                    for marker in {*self.nodata, file.nodatavals[at]} - {None}:
                        values[
                            raw == (int(marker) if float(marker).is_integer() and raw.dtype.kind != "f" else marker)
                        ] = np.nan
                    if MaskFlags.per_dataset in file.mask_flag_enums[at]:
                        values[_in_a_line(file.read_masks, layer, windows)[pixels] == 0] = np.nan
                    if raw.dtype.kind == "f":
                        values[np.isinf(values)] = np.nan
                    yield self.times.index(layer.time), self.bands.index(layer.band), values

    def read(self, windows: Sequence[Window], pixels: Any = slice(None)) -> NDArray[np.float32]:
        """(pixels, times, bands)."""
        count = sum(window.height * window.width for window in windows) if isinstance(pixels, slice) else len(pixels)
        series = np.empty((len(self.times), len(self.bands), count), np.float32)
        if len(self.layers) < len(self.times) * len(self.bands):
            series.fill(np.nan)
        for time, band, values in self.each_layer(windows, pixels):
            series[time, band] = values
        return series.transpose(2, 0, 1)

    def glance(self) -> NDArray[np.float32]:
        """The pixels of a few small windows across the grid."""
        height, width = min(8, self.grid.height), min(128, self.grid.width)
        tops, lefts = (
            np.linspace(0, 1, 7)[1:-1] * room for room in (self.grid.height - height, self.grid.width - width)
        )
        return self.read(
            [Window(int(left), int(top), width, height) for top, left in zip(tops, lefts[[2, 0, 4, 1, 3]], strict=True)]
        )


def _in_a_line(read: Callable[..., NDArray[Any]], layer: Layer, windows: Sequence[Window]) -> NDArray[Any]:
    return np.concatenate([read(layer.number, window=window).ravel() for window in windows])


def _name_layers(named: list[tuple[str, int, str]], spelling: Spelling) -> tuple[Layer, ...]:
    """The time is a date, or else a number, in the layer's description or its file's name. The rest is the band."""
    stems = {path: PurePath(path).stem for path, _, _ in named}
    counts = {path: number for path, number, _ in named}
    has_dates = all(_dated(text) or _dated(stems[path]) for path, _, text in named)
    written, words = [], []
    for path, number, text in named:
        if has_dates:
            time, name = _dated(text) or _dated(stems[path]), text if _undated(text) else stems[path]
            own = [str(number)] * (counts[path] > 1 and not text)
            words.append([*_undated(name), *own])
        else:
            found = LAST_NUMBER.search(fold(text if counts[path] > 1 else stems[path]))
            require(found or counts[path] > 1, f"{path} has no date or number in its name to give its time.")
            time = found[1] if found else str(number)
            words.append(
                _undated(LAST_NUMBER.sub("", found.string) if found else "")
                or _undated(stems[path]) * (counts[path] > 1)
            )
        written.append(time)
    shared = set.intersection(*map(set, words))
    bands = ["_".join([word for word in own if word not in shared] or own) for own in words]
    layers = [
        Layer(path, n, *rest) for (path, n, _), *rest in zip(named, bands, cells.times(written, spelling), strict=True)
    ]
    first: dict[tuple[str, str], Layer] = {}
    for layer in layers:
        other = first.setdefault(layer[2:], layer)
        require(
            other is layer,
            f"{listing([stems[other.path], stems[layer.path]])} both hold the band {layer.band!r} at {layer.time}.",
        )
    return tuple(layers)


def _dated(name: str) -> str:
    if found := DATE.search(name):
        date = found[0].partition("T")[0].replace("_", "-").replace(".", "-")
        return f"{date[:4]}-{date[4:6]}-{date[6:]}" if date.isdigit() else date
    found = DAY_OF_YEAR.search(fold(name))
    return str(np.datetime64(f"{found[1]}-01-01") + np.timedelta64(int(found[2]) - 1, "D")) if found else ""


def _undated(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", DAY_OF_YEAR.sub(" ", fold(DATE.sub(" ", name))))
