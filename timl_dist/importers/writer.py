"""Writes samples to a store."""

import hashlib
import json
import math
import warnings
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec

from timl_dist.data import geography
from timl_dist.data.files import Location, as_path, is_vacant, staged
from timl_dist.data.frames import Rows
from timl_dist.data.hierarchy import Hierarchy
from timl_dist.data.schema import Schema
from timl_dist.data.store import MANIFEST_KEY, ROOT_FILE, ImportReport, Manifest, Store, value_arrays
from timl_dist.errors import require

CHUNK_BYTES = 2**18
INDEX_CHUNK_SAMPLES = 2**18


def check_destination(location: Location, overwrite: bool) -> None:
    if not is_vacant(location):
        require(overwrite, f"{location} exists already. Choose another name, or replace it with --overwrite.")
        root = as_path(location) / ROOT_FILE
        is_store = root.is_file() and f'"{MANIFEST_KEY}"' in root.read_text()
        require(is_store, f"{location} is not a store, so --overwrite leaves it alone. Choose another name.")


def store_order(index: pd.DataFrame, schema: Schema) -> Rows:
    """Sorts by group, task and map cell, so that a task touches few chunks, then by what makes the order unique."""
    keys = index.assign(cell=geography.map_cells(index, geography.CELL_DEGREES)).reset_index(drop=True)
    by = [role for role in (*schema.group_roles, "task", "cell", "year", "id") if role in keys]
    return keys.sort_values(by, kind="stable").index.to_numpy()


def write_store(
    location: Location,
    schema: Schema,
    index: pd.DataFrame,
    values: NDArray[Any],
    left_out: dict[str, int],
    hierarchy: Hierarchy | None,
    scheduler: Any = "threads",
) -> Store:
    """`index` and `values` are in `store_order`. The values are only read chunk by chunk, so they may be on disk."""
    columns, categories = _encode(index, schema)
    size = min(len(index), max(1, CHUNK_BYTES // (4 * schema.inputs.width)))
    edges = hierarchy.above(categories.get("label", [])) if hierarchy else []
    with staged(location, last=ROOT_FILE) as draft:
        root = zarr.create_group(str(draft), storage_options=dict(draft.storage_options) or None)
        for name, column in columns.items():
            _create(root, name, ["sample"], column.shape, INDEX_CHUNK_SAMPLES, column.dtype)[:] = column
        for name, ticks in (("time", schema.times), ("band", schema.bands), ("feature", schema.features)):
            if ticks:
                _create(root, name, [name], [len(ticks)], len(ticks), np.dtype(object))[:] = np.array(ticks, object)
        parts, offset = [], 0
        for name, sizes in value_arrays(schema).items():
            array = _create(root, name, ["sample", *sizes], [len(index), *sizes.values()], size, values.dtype)
            parts.append((array, slice(offset, offset := offset + math.prod(sizes.values()))))

        def write_chunk(start: int) -> tuple[bytes, int]:
            chunk = values[start : start + size] + np.float32(0)  # -0 becomes 0, and pixels become floats
            gaps = np.isnan(chunk)
            chunk[gaps] = np.nan  # one bit pattern, for the fingerprint
            for array, part in parts:
                array[start : start + size] = chunk[:, part].reshape(-1, *array.shape[1:]).astype(array.dtype)
            return hashlib.sha256(chunk.data).digest(), int(gaps.sum())

        jobs = map(dask.delayed(write_chunk, pure=False), range(0, len(index), size))
        digests, gaps = zip(*dask.compute(*jobs, scheduler=scheduler), strict=True)
        notes = _notes(index, schema)
        if hierarchy:
            notes["have a class that the hierarchy lacks"] = int((~index["label"].isin([c for _, c in edges])).sum())
        notes = {note: count for note, count in notes.items() if count}
        manifest = Manifest(
            fingerprint=_fingerprint(schema, [categories, edges], columns, digests),
            hierarchy=edges,
            table=schema,
            categories=categories,
            chunk_samples=size,
            report=ImportReport(samples=len(index), gaps=sum(gaps) / values.size, left_out=left_out, notes=notes),
        )
        root.attrs[MANIFEST_KEY] = manifest.model_dump(mode="json")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(root.store)
    return Store(location)


def _encode(index: pd.DataFrame, schema: Schema) -> tuple[dict[str, NDArray[Any]], dict[str, list[str]]]:
    columns, categories = {}, {}
    for role in schema.roles:
        if role == "id":
            columns[role] = index[role].to_numpy(object)
        elif role in schema.number_roles:
            columns[role] = np.where(index[role].isna(), np.nan, index[role] + 0.0)
        else:
            codes, names = pd.factorize(index[role], sort=True)
            columns[role], categories[role] = codes.astype(np.int32), list(names)
    return columns, categories


def _create(root: Any, name: str, dimensions: list[str], shape: Sequence[int], chunk: int, dtype: np.dtype[Any]) -> Any:
    return root.create_array(
        name,
        shape=tuple(shape),
        chunks=(min(chunk, shape[0]), *shape[1:]),
        dtype=str if dtype.kind == "O" else dtype,
        fill_value={"O": "", "f": np.nan, "i": -1, "u": 0}[dtype.kind],
        dimension_names=dimensions,
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        config={"write_empty_chunks": True},
    )


def _notes(index: pd.DataFrame, schema: Schema) -> dict[str, int]:
    notes = {f"have no {name}": int(index[role].isna().sum()) for role, name in schema.group_roles.items()}
    if not schema.lat:
        return notes
    points = geography.points(index)
    notes["have no position"] = int(np.isnan(points[:, 0]).sum())
    if schema.groups:
        shared = geography.shared_between(points, pd.factorize(index["group_0"], use_na_sentinel=False)[0])
        notes[f"lie within {geography.SAME_PLACE_M} m of a sample of another {schema.groups[0]}"] = int(shared.sum())
    return notes


def _fingerprint(schema: Schema, names: object, columns: dict[str, NDArray[Any]], digests: Sequence[bytes]) -> str:
    """A hash of the contents, without what only says how the table was laid out."""
    meaning = schema.model_dump(mode="json", exclude={"time", "series", "nodata", "joined", "headers"})
    digest = hashlib.sha256(json.dumps([meaning, names], sort_keys=True).encode())
    for column in columns.values():
        digest.update(json.dumps(column.tolist()).encode() if column.dtype.kind == "O" else column.tobytes())
    digest.update(b"".join(digests))
    return digest.hexdigest()
