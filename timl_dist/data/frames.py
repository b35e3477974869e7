"""From a table laid out as a schema says, to samples. Import, `adapt` and `predict` all read through here."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from timl_dist.data import cells
from timl_dist.data.csv_file import Spelling
from timl_dist.data.schema import Lookup, Schema, fold
from timl_dist.errors import InputError, cell, listing, require

Values = NDArray[np.float32]
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Samples:
    index: pd.DataFrame
    """A row for each sample and a column for each role, labelled by the sample's first row in the table."""
    values: Values
    """(samples, width): the raw series, time first, then the features. Gaps are NaN."""

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows | NDArray[np.bool_] | slice) -> "Samples":
        values = self.values[rows]
        is_all = len(values) == len(self) and (isinstance(rows, slice) or rows.dtype == bool)
        return self if is_all else Samples(self.index.iloc[rows], values)


@dataclass(frozen=True)
class Parsed:
    """A table's rows, before those of one sample are put together."""

    index: pd.DataFrame
    values: Values
    time: pd.Series | None


@contextmanager
def about(source: object) -> Iterator[None]:
    """Puts the name of the file in front of any complaint about its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(source)) else f"{source}: {error}") from None


def folded(frame: pd.DataFrame, columns: Collection[str]) -> pd.DataFrame:
    """The frame under folded names, among which none of `columns` comes twice."""
    written = frame.columns.tolist()
    names = list(map(fold, written))
    twice = [name for name, count in Counter(names).items() if count > 1 and name in columns]
    require(not twice, f"more than one column is named {listing(twice)}.")
    return frame if names == written else frame.set_axis(names, axis=1)


def select(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Those of the columns that the frame has, under their folded names."""
    frame = folded(frame, columns)
    return frame.loc[:, frame.columns.isin(columns)]


def join(frame: pd.DataFrame, lookup: Lookup | None) -> pd.DataFrame:
    """Adds the lookup's columns that the frame lacks."""
    if lookup is None or not set(lookup.keys) <= set(frame.columns):
        return frame
    table = pd.DataFrame(lookup.columns)
    # A row's place in the lookup, with each key replaced by its position among that key's values.
    theirs, ours = (
        pd.MultiIndex.from_arrays([cells.positions(cells.text(side[key]), table[key].unique()) for key in lookup.keys])
        for side in (table, frame)
    )
    added = table.drop(columns=frame.columns, errors="ignore").reindex(theirs.get_indexer(ours))
    return pd.concat([frame, added.set_axis(frame.index)], axis=1)


def parse(
    frame: pd.DataFrame, schema: Schema, spelling: Spelling, scale: float = 1.0, only: Collection[str] | None = None
) -> Parsed:
    """Reads the values, and whichever roles the frame has, or `only` those. `scale` multiplies the series.

    The frame's columns are folded.
    """
    present = set(frame.columns.tolist())
    _require_values(present, schema)
    has = {role for role, name in schema.roles.items() if name in present and (only is None or role in only)}
    index = {role: cells.text(frame[name]) for role, name in schema.text_roles.items() if role in has}
    numeric = {role: name for role, name in schema.number_roles.items() if role in has}
    held = [position for position, name in enumerate(schema.value_columns) if name]
    names = [*filter(None, schema.value_columns), *numeric.values()]
    table = cells.numbers(frame, spelling, names)
    table[np.isin(table, schema.nodata)] = np.nan
    table[:, : len(held) - len(schema.features)] *= scale
    limits = [{schema.lat: 90.0, schema.lon: 360.0}.get(name, 1e30) for name in names]
    for row, column in np.argwhere(np.abs(table) > limits)[:1]:
        what = "an impossible position" if limits[column] <= 360 else "too large to be a measurement"
        what += ": it is infinite" * bool(np.isinf(table[row, column]))
        raise InputError(f"row {frame.index[row]}, column {names[column]!r}: {cell(table[row, column])} is {what}.")

    values = np.full((len(frame), len(schema.value_columns)), np.nan, np.float32)
    values[:, held] = table[:, : len(held)]
    roles = {role: column.array for role, column in index.items()} | dict(
        zip(numeric, table[:, len(held) :].T, strict=True)
    )
    time = cells.text(frame[schema.time]) if schema.time else None
    if time is not None:
        require_filled(index["id"], schema.id)
        require_filled(time, schema.time)
    return Parsed(pd.DataFrame(roles, frame.index, copy=False), values, time)


def require_filled(column: pd.Series, name: object) -> None:
    for row in column.index[column.isna()][:1]:
        raise InputError(f"row {row} has no {name!r}.")


def _require_values(present: set[str], schema: Schema) -> None:
    needed = (*schema.value_columns, *((schema.id, schema.time) if schema.time else ()))
    missing = [name for name in needed if name and name not in present]
    if not missing:
        return
    for position, band in enumerate(schema.bands):
        own = [band] if schema.time else list(filter(None, schema.series[position :: len(schema.bands)]))
        absent = [name for name in own if name in missing]
        require(absent != own, f"the band {band!r} is missing: there is no column {listing(absent, 3)}.")
        require(
            not absent,
            f"the band {band!r} lacks some of the model's dates: there is no column {listing(absent, 3)}. "
            "The season must be the one that the model was trained on. A date with no values needs an empty column.",
        )
    raise InputError(f"there is no column {listing(missing)}.")


def gather(index: pd.DataFrame, schema: Schema) -> tuple[pd.DataFrame, Rows]:
    """One row for each id, in order of first appearance, and for each given row the position of its sample."""
    sample, ids = pd.factorize(index["id"])
    if len(ids) == len(index):
        return index, sample
    merged = index.groupby(sample).first()
    for role in index.columns.drop("id"):
        clashes = (index[role].array != merged[role].array[sample]) & index[role].notna().to_numpy()
        for row in np.flatnonzero(clashes)[:1]:
            raise InputError(
                f"row {index.index[row]}: {cell(f'the id {ids[sample[row]]!r}', 'its id')} "
                f"came before with another {schema.roles[role]!r}. "
                "An id must name one sample, of one season."
            )
    return merged.set_axis(index.index[np.unique(sample, return_index=True)[1]]), sample


def place(out: Values, sample: Rows, step: Rows | None, values: Values, rows: Sequence[object], schema: Schema) -> None:
    """Writes each row's values into its sample in `out`, which starts as NaN. Two values for one place are refused."""
    row, column = np.nonzero(~np.isnan(values))
    position, bands = column, len(schema.bands)
    if step is not None:
        position = np.where(column < bands, step[row] * bands + column, column - bands + schema.inputs.grid_width)
    flat, where, given = out.reshape(-1), sample[row] * out.shape[1] + position, values[row, column]
    before = flat[where]
    flat[where] = given
    for clash in np.flatnonzero((flat[where] != given) | ((before != given) & ~np.isnan(before)))[:1]:
        hint = "" if schema.time else " If the table has a row for each date, name that column with --time."
        raise InputError(
            f"row {rows[row[clash]]}, column {schema.value_columns[column[clash]]!r}: "
            f"another row of the same sample gives a different value.{hint}"
        )


def to_samples(
    frame: pd.DataFrame, schema: Schema, spelling: Spelling, scale: float, roles: Collection[str]
) -> tuple[Samples, Rows]:
    """A whole table's samples, and the position of each one's first row. Its times must be among the schema's."""
    parsed = parse(frame, schema, spelling, scale, roles)
    if parsed.time is None:
        return Samples(parsed.index, parsed.values), np.arange(len(frame))
    code, written = pd.factorize(parsed.time)
    steps = pd.Index(schema.times).get_indexer(cells.times(list(written), spelling) if len(written) else [])
    require(
        (steps >= 0).all(),
        f"the times {cell(listing(written[steps < 0], 3), 'of some rows')} are not among "
        f"the model's {len(schema.times)} dates, "
        f"which run from {schema.times[0]} to {schema.times[-1]}.",
    )
    index, sample = gather(parsed.index, schema)
    values = np.full((len(index), schema.inputs.width), np.nan, np.float32)
    place(values, sample, steps[code], parsed.values, frame.index, schema)
    return Samples(index, values), np.unique(sample, return_index=True)[1]
