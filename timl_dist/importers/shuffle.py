"""Brings rows together by sample, and samples into store order, through files, so that no table need fit in memory.

Each partition's rows are dealt into slots by their id. A bucket of slots then has all the rows of its samples. Once
sorted, it holds one stretch of any part of the store.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from upath import UPath

from timl_dist.data.frames import Rows, Values
from timl_dist.data.schema import Schema
from timl_dist.importers.destination import Destination
from timl_dist.importers.jobs import run_jobs
from timl_dist.importers.writer import Loader, check_count, store_order

SLOTS = 256
BUCKET_BYTES = 32 * 2**20


class Spill(NamedTuple):
    path: UPath
    layout: pa.Schema
    ends: Rows
    """Where each slot ends in the file."""


def spill(path: UPath, index: pd.DataFrame, values: Values) -> Spill:
    if "id" in index:
        code, ids = pd.factorize(index["id"])
        slot = (pd.util.hash_array(ids.to_numpy(object), categorize=False) % SLOTS).astype(np.uint8)[code]
    else:
        slot = (index.index.to_numpy() % SLOTS).astype(np.uint8)
    columns = {name: pa.array(column) for name, column in index.reset_index(names="row").items()}
    columns["values"] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    table = pa.table(columns).take(np.argsort(slot, kind="stable")).combine_chunks()
    counts, sizes, start = np.bincount(slot, minlength=SLOTS), np.zeros(SLOTS, np.intp), 0
    with path.open("wb") as file:
        for number in np.flatnonzero(counts):
            (batch,) = table.slice(start, counts[number]).to_batches()
            sizes[number], start = file.write(batch.serialize()), start + counts[number]
    return Spill(path, table.schema, sizes.cumsum())


def buckets(spills: Sequence[Spill]) -> list[range]:
    sizes = np.diff(sum(one.ends for one in spills), prepend=0)
    filled = np.flatnonzero(sizes)
    parts = np.array_split(filled, min(len(filled), sizes.sum() // BUCKET_BYTES + 1))
    return [range(part[0], part[-1] + 1) for part in parts]


def read_bucket(spills: Sequence[Spill], slots: range) -> tuple[pd.DataFrame, Values]:
    """A sample's rows are in their first order."""
    tables = []
    for path, layout, ends in spills:
        start, stop = ends[slots[0] - 1] if slots[0] else 0, ends[slots[-1]]
        if start < stop:
            messages = pa.ipc.MessageReader.open_stream(path.fs.cat_file(path.path, start=int(start), end=int(stop)))
            tables.append(pa.Table.from_batches(pa.ipc.read_record_batch(message, layout) for message in messages))
    table = pa.concat_tables(tables, promote_options="default").combine_chunks()
    values = table["values"].chunk(0).flatten().to_numpy().reshape(len(table), -1)
    return table.drop_columns("values").to_pandas().set_index("row"), values


Piece = tuple[pd.DataFrame, Values, Any]
"""Some samples' index and values, and whatever else their job has to tell."""


def write_buckets(
    jobs: Iterable[Callable[[], Piece]], schema: Schema, where: Destination
) -> tuple[pd.DataFrame, Loader, list[Any]]:
    """The index of all the jobs' samples in store order, the way to their values, and what each job had to tell."""
    sorting = (partial(_write_sorted, job, schema, where.scratch / f"bucket-{n}") for n, job in enumerate(jobs))
    indexes, paths, told, samples = [], [], [], 0
    for index, path, news in run_jobs(sorting, where.scheduler):
        check_count(samples := samples + len(index))
        indexes.append(index)
        paths.append(path)
        told.append(news)
    bucket, index = np.repeat(np.arange(len(paths), dtype=np.int32), list(map(len, indexes))), pd.concat(indexes)
    del indexes
    order = store_order(index, schema)
    return index.iloc[order], _merged(paths, bucket[order], schema.inputs.width), told


def _write_sorted(job: Callable[[], Piece], schema: Schema, path: UPath) -> tuple[pd.DataFrame, UPath, Any]:
    index, values, news = job()
    order = store_order(index, schema)
    path.write_bytes(values[order].tobytes())
    return index.iloc[order], path, news


def _merged(paths: Sequence[UPath], bucket: NDArray[np.integer], width: int) -> Loader:
    """`bucket` has that of each of the store's rows."""
    rows_of = np.split(np.argsort(bucket, kind="stable"), np.bincount(bucket, minlength=len(paths)).cumsum()[:-1])

    def job(part: slice) -> Callable[[], Values]:
        before = [int(np.searchsorted(rows, part.start)) for rows in rows_of]
        return partial(_read_merged, paths, before, bucket[part], width)

    return job


def _read_merged(paths: Sequence[UPath], before: list[int], bucket: NDArray[np.integer], width: int) -> Values:
    values = np.empty((len(bucket), width), np.float32)
    for number in np.unique(bucket):
        rows, path, start = np.flatnonzero(bucket == number), paths[number], 4 * width * before[number]
        content = path.fs.cat_file(path.path, start=start, end=start + 4 * width * len(rows))
        values[rows] = np.frombuffer(content, np.float32).reshape(-1, width)
    return values
