"""Reads a store: immutable Zarr v3, in which a missing or damaged chunk is an error."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray
from upath import UPath
from zarr.storage import WrapperStore

from timl_dist.data.files import Location
from timl_dist.data.frames import Rows, Samples, Values
from timl_dist.data.schema import Record, Schema
from timl_dist.errors import InputError, require

FORMAT_VERSION = 1
MANIFEST_KEY = "timl"


class ImportReport(Record):
    samples: int
    gaps: float
    """The share of values that are missing."""
    left_out: dict[str, int] = {}
    """From a reason to the number of samples that it kept out."""
    notes: dict[str, int] = {}
    """From something worth knowing to the number of stored samples that it concerns."""


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    table: Schema
    categories: dict[str, list[str]]
    """For each role that is stored as codes, the text of each code."""
    hierarchy: list[tuple[str, str]] = []
    """Edges from a parent to a child, above the classes."""
    chunk_samples: int
    report: ImportReport

    @property
    def class_groups(self) -> list[str]:
        """The parents of the store's classes."""
        classes = set(self.categories.get("label", ()))
        return sorted({parent for parent, child in self.hierarchy if child in classes})


def value_arrays(schema: Schema) -> dict[str, dict[str, int]]:
    """The arrays that hold a sample's values, in order, with the sizes of their dimensions after `sample`."""
    if schema.image:
        return {"images": dict(zip(("channel", "y", "x"), schema.shape, strict=True))}
    arrays = {
        "values": {f"axis_{axis}": size for axis, size in enumerate(schema.shape)},
        "series": {"time": len(schema.times), "band": len(schema.bands)},
        "features": {"feature": len(schema.features)},
    }
    return {name: sizes for name, sizes in arrays.items() if any(sizes.values())}


class _EveryChunkPresent(WrapperStore[Any]):
    """Zarr would read a missing chunk as the fill value."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        content = await super().get(key, *args, **kwargs)
        if content is None and "/c/" in key:
            raise FileNotFoundError("it is missing")
        return content


class Store:
    def __init__(self, location: Location, cache_mb: float = 256) -> None:
        path = UPath(location)
        self.location = str(path if path.protocol else path.absolute())
        require(path.exists(), f"{location} does not exist. Make a store with `timl import`.")
        try:
            self._group: Any = zarr.open_group(
                _EveryChunkPresent(zarr.open_group(self.location, mode="r").store), mode="r"
            )
            manifest: Any = self._group.attrs[MANIFEST_KEY]
        except (OSError, KeyError, ValueError):
            raise InputError(f"{location} is not a store: it has no manifest. Make one with `timl import`.") from None
        require(
            manifest["format_version"] <= FORMAT_VERSION,
            f"{location} is a store of format {manifest['format_version']}, which needs a newer timl-dist.",
        )
        self.manifest = Manifest.model_validate(manifest)
        self.schema = self.manifest.table
        chunk_bytes = 4 * self.schema.inputs.width * self.manifest.chunk_samples
        self._cached_chunk = lru_cache(max(1, int(cache_mb * 2**20 / chunk_bytes)))(self._chunk)

    def __len__(self) -> int:
        return self.manifest.report.samples

    @cached_property
    def index(self) -> pd.DataFrame:
        """A row for each sample and a column for each role but the id."""
        columns: dict[str, Any] = {role: self.column(role) for role in self.schema.roles if role != "id"}
        for role, categories in self.manifest.categories.items():
            columns[role] = pd.Categorical.from_codes(columns[role], pd.Index(categories, dtype="str"))
        return pd.DataFrame(columns)

    def column(self, name: str) -> NDArray[Any]:
        """A whole array."""
        return np.concatenate([self._block(name, n) for n in range(self._group[name].cdata_shape[0])])

    def read(self, rows: Rows) -> Values:
        """The raw values of any rows, through a cache of chunks: (*rows.shape, width)."""
        order = np.argsort(rows, axis=None)
        chunks, offsets = np.divmod(rows.ravel()[order], self.manifest.chunk_samples)
        values = np.empty((rows.size, self.schema.inputs.width), np.float32)
        starts = np.flatnonzero(np.diff(chunks, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], rows.size], strict=False):
            values[order[start:stop]] = self._cached_chunk(int(chunks[start]))[offsets[start:stop]]
        return values.reshape(*rows.shape, values.shape[1])

    def samples(self, rows: Rows) -> Samples:
        return Samples(self.index.iloc[rows], self.read(rows))

    def scan(self) -> Iterator[tuple[slice, Values]]:
        """Every chunk in turn, with its rows. It leaves the cache alone."""
        size = self.manifest.chunk_samples
        for start in range(0, len(self), size):
            yield slice(start, start + size), self._chunk(start // size)

    def _chunk(self, number: int) -> Values:
        blocks = [self._block(name, number) for name in value_arrays(self.schema)]
        return np.hstack([block.reshape(len(block), -1) for block in blocks], dtype=np.float32)

    def _block(self, name: str, number: int) -> NDArray[Any]:
        array = self._group[name]
        try:
            return np.asarray(array.blocks[number])
        except (OSError, ValueError, RuntimeError) as error:
            key = array.metadata.encode_chunk_key((number, *[0] * (array.ndim - 1)))
            reason = str(error).partition(". ")[0]
            raise InputError(f"The chunk {self.location}/{name}/{key} is damaged: {reason}. Import again.") from None
