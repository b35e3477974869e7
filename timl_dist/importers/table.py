"""Imports a wide or long CSV table.

Dask parses a few partitions at a time and spills their values to disk. Only the index of samples is held in memory.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from timl_dist.data import cells, frames
from timl_dist.data.csv_file import CsvFile, Spelling
from timl_dist.data.files import Location
from timl_dist.data.frames import Rows, Values, about
from timl_dist.data.schema import MAX_STEPS, MAX_VALUES_PER_SAMPLE, Lookup, Schema, fold
from timl_dist.data.store import Store
from timl_dist.errors import listing, require
from timl_dist.importers.columns import USUAL_NAMES, Columns, resolve
from timl_dist.importers.hierarchy import read_hierarchy
from timl_dist.importers.writer import check_destination, store_order, write_store

PARTITIONS_AT_ONCE = 4
MIN_SHARE_OF_DATES = 0.2


class Partition(NamedTuple):
    index: pd.DataFrame
    """Its samples. One whose rows span partitions is in each of them."""
    has_values: np.ndarray
    times: list[str]
    """Its distinct times, as written."""
    spill: Path


def import_table(
    source: Location,
    store: Location,
    columns: Columns,
    *,
    join: Location | None = None,
    hierarchy: Location | None = None,
    nodata: Sequence[float] = (),
    spelling: Spelling | None = None,
    overwrite: bool = False,
    scheduler: Any = "threads",
) -> Store:
    """Imports the CSV file `source`. `join` is a second file, left-joined on the column names that they share."""
    check_destination(store, overwrite)
    spelling = spelling or Spelling()
    relations = read_hierarchy(hierarchy, spelling) if hierarchy else None
    expected = [*columns.patterns, *USUAL_NAMES["lat"], *USUAL_NAMES["lon"]]
    file = CsvFile(source, expected, spelling)
    joined = CsvFile(join, [*expected, *file.names], spelling) if join else None
    with about(source):
        schema = resolve(columns, [*file.names, *(joined.names if joined else ())], spelling)
    schema = schema.model_copy(update={"nodata": tuple(sorted({*schema.nodata, *nodata}))})
    lookup = _read_lookup(joined, file, schema, spelling) if joined else None
    with tempfile.TemporaryDirectory(prefix="timl-import-") as scratch:
        with about(source):
            parts = list(_parse_partitions(file, schema, lookup, spelling, Path(scratch), scheduler))
            require(sum(len(part.index) for part in parts), "it has a header but no rows.")
            schema, steps = _find_times(parts, schema, spelling)
            index, destinations, left_out = _arrange(parts, schema)
            values = _assemble(parts, destinations, steps, len(index), schema, Path(scratch))
        spelled = {fold(header): header.strip() for header in (*(joined.header if joined else ()), *file.header)}
        headers = {name: spelled[name] for name in (*schema.columns, *(lookup.keys if lookup else ()))}
        headers = {name: header for name, header in headers.items() if header != name}
        schema = schema.model_copy(update={"joined": _remembered(lookup, schema), "headers": headers})
        return write_store(store, schema, index, values, left_out, relations, scheduler)


def _read_lookup(joined: CsvFile, file: CsvFile, schema: Schema, spelling: Spelling) -> Lookup:
    with about(joined.path):
        keys = sorted(set(joined.names) & set(file.names) - {""})
        require(keys, f"it shares no column name with {file.path}, so there is nothing to join on.")
        wanted = [*keys, *schema.columns]
        frame = frames.select(joined.read(wanted), wanted)
        texts = [name for name in frame if name in (*keys, *schema.text_roles.values(), schema.time)]
        table = frame[texts].apply(cells.text)
        numeric = frame.columns.drop(texts)
        table[numeric] = cells.numbers(frame[numeric], spelling)
        table = table.dropna(subset=keys).drop_duplicates()
        repeated = table.index[table.duplicated(keys)]
        require(repeated.empty, f"rows {listing(repeated)} repeat an earlier row's {listing(keys)} with other values.")
        return Lookup(keys=tuple(keys), columns=table.astype(object).where(table.notna(), None).to_dict("list"))


def _remembered(lookup: Lookup | None, schema: Schema) -> Lookup | None:
    """A model remembers what was joined to its tasks or groups, but never a sample's values or an answer."""
    if lookup is None or not set(lookup.keys) <= {schema.task, *schema.groups}:
        return None
    kept = {name: column for name, column in lookup.columns.items() if name not in (schema.label, schema.target)}
    return Lookup(keys=lookup.keys, columns=kept)


def _parse_partitions(
    file: CsvFile, schema: Schema, lookup: Lookup | None, spelling: Spelling, scratch: Path, scheduler: Any
) -> Iterator[Partition]:
    wanted = [*schema.columns, *(lookup.keys if lookup else ())]

    def parse(frame: pd.DataFrame, spill: Path) -> Partition:
        frame = frames.select(frame, wanted).dropna(how="all")
        frame = frames.join(frame, lookup)
        parsed = frames.parse(frame, schema, spelling)
        index, sample = parsed.index, np.arange(len(frame))
        if schema.id:
            frames.require_filled(index["id"], schema.id)
            index, sample = frames.gather(index, schema)
        time, times = pd.factorize(parsed.time) if parsed.time is not None else (sample[:0], [])
        np.savez(spill, sample=sample, time=time, values=parsed.values, rows=frame.index.to_numpy())
        has_values = np.bincount(sample, ~np.isnan(parsed.values).all(1), len(index)) > 0
        return Partition(index, has_values, list(times), spill)

    jobs = (dask.delayed(parse)(frame, scratch / f"{n}.npz") for n, frame in enumerate(file.partitions(wanted)))
    while window := list(islice(jobs, PARTITIONS_AT_ONCE)):
        yield from dask.compute(*window, scheduler=scheduler)


def _find_times(parts: list[Partition], schema: Schema, spelling: Spelling) -> tuple[Schema, dict[str, int]]:
    """Completes a long table's schema, and gives the step of each time as written."""
    steps: dict[str, int] = {}
    if schema.time:
        written = sorted({time for part in parts for time in part.times})
        times = cells.times(written, spelling)
        ordered = {time: step for step, time in enumerate(sorted(set(times), key=cells.time_order))}
        schema = schema.model_copy(update={"times": tuple(ordered)})
        steps = {spelled: ordered[time] for spelled, time in zip(written, times, strict=True)}
    require(len(schema.times) <= MAX_STEPS, f"it has {len(schema.times):,} times, and the limit is {MAX_STEPS:,}.")
    require(
        schema.inputs.width <= MAX_VALUES_PER_SAMPLE,
        f"a sample has {schema.inputs.width:,} values, and the limit is {MAX_VALUES_PER_SAMPLE:,}.",
    )
    return schema, steps


def _arrange(parts: list[Partition], schema: Schema) -> tuple[pd.DataFrame, list[Rows], dict[str, int]]:
    """The index in store order, the store row of each partition's samples or -1, and the count of those left out."""
    index = pd.concat([part.index for part in parts])
    index, sample = frames.gather(index, schema) if schema.id else (index, np.arange(len(index)))
    faults = {f"no {schema.roles[role]}": index[role].isna().to_numpy() for role in schema.essential_roles}
    faults["no values"] = np.bincount(sample, np.concatenate([part.has_values for part in parts])) == 0
    kept, left_out = np.ones(len(index), bool), {}
    for reason, marked in faults.items():
        if count := int((kept & marked).sum()):
            left_out[reason] = count
        kept &= ~marked
    require(kept.any(), f"no sample is usable: {', '.join(f'{n:,} have {why}' for why, n in left_out.items())}.")
    for role, name in schema.text_roles.items():
        if role != "id":
            cells.check_case(index[role].dropna().unique(), name)
    order = np.flatnonzero(kept)[store_order(index[kept], schema)]
    row = np.full(len(index), -1)
    row[order] = np.arange(len(order))
    return index.iloc[order], np.split(row[sample], np.cumsum([len(part.index) for part in parts])[:-1]), left_out


def _assemble(
    parts: list[Partition], destinations: list[Rows], steps: dict[str, int], samples: int, schema: Schema, scratch: Path
) -> Values:
    values = np.memmap(scratch / "values", np.float32, "w+", shape=(samples, schema.inputs.width))
    values[:] = np.nan
    first, last, dated = np.full(samples, len(schema.times)), np.full(samples, -1), 0
    for part, destination in zip(parts, destinations, strict=True):
        with np.load(part.spill) as spill:
            row = destination[spill["sample"]]
            kept, step = row >= 0, None
            if schema.time:
                step = np.array([steps[time] for time in part.times], np.intp)[spill["time"][kept]]
                np.minimum.at(first, row[kept], step)
                np.maximum.at(last, row[kept], step)
                dated += len(step)
            frames.place(values, row[kept], step, spill["values"][kept], spill["rows"][kept], schema)
        part.spill.unlink()
    if schema.time:
        _check_one_calendar(first, last, dated, schema)
    return values


def _check_one_calendar(first: Rows, last: Rows, dated: int, schema: Schema) -> None:
    """Samples on different calendars would import as series that are mostly gaps, and could not be compared."""
    advice = f"Give {schema.time!r} as a step of the season that all samples share, such as the day of the year."
    steps = len(schema.times)
    require(
        np.median(last - first + 1) > steps / 2 or steps == 1,
        f"its times run from {schema.times[0]} to {schema.times[-1]}, but most samples span at most half. {advice}",
    )
    require(
        dated >= MIN_SHARE_OF_DATES * len(first) * steps,
        f"it has {steps:,} distinct times, but a sample has only {dated / len(first):.0f} of them on average. {advice}",
    )
