"""Reads what a user hands to a model: a table, and metadata."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from timl_dist.data import cells, frames
from timl_dist.data.arrays import Arrays
from timl_dist.data.assembly import to_samples
from timl_dist.data.files import Location, as_path, holds
from timl_dist.data.frames import Samples, Values
from timl_dist.data.images import open_images
from timl_dist.data.schema import Schema, fold
from timl_dist.data.spelling import Spelling
from timl_dist.data.store import ROOT_FILE, Store
from timl_dist.data.table_file import rows_per_partition
from timl_dist.data.tables import open_tables
from timl_dist.errors import InputError, listing, require, require_known
from timl_dist.inference.saved import Facts, Spec
from timl_dist.inference.stored import from_store
from timl_dist.tasks.metadata import available_fields, own_facts

Table: TypeAlias = Any
"""A DataFrame, the path of tables, of images or of a store, `Arrays`, a `Dataset`, or a store's `Samples`."""


@dataclass(frozen=True)
class Reading:
    samples: Samples
    """Its index holds the samples' facts, and is numbered from 0."""
    written: dict[str, Any]
    """Each sample's columns that have a role, under the role's name, with the user's own values and types."""
    headers: dict[str, str]
    """From role to the user's spelling of its column."""

    @cached_property
    def has_values(self) -> np.ndarray:
        return np.logical_not(np.isnan(self.samples.values).all(1))

    def identified(self, roles: list[str], results: Mapping[str, Any]) -> pd.DataFrame:
        """The results, after the columns that tell the samples apart."""
        keys = {self.headers[role]: self.written[role] for role in roles if role in self.written}
        if clashes := keys.keys() & results.keys():
            raise InputError(f"The column {listing(clashes)} has the name of a result. Import it under another.")
        return pd.DataFrame({**keys, **results}, copy=False)


Read = Callable[[list[str], list[str]], Reading]
"""Reads a table with the roles that it must have, and those that it may."""


class FilePart(NamedTuple):
    path: Location
    rows: pd.DataFrame


class StorePart(NamedTuple):
    store: Store
    rows: slice


def _as_store(table: Table) -> Store | None:
    if isinstance(table, Location) and as_path(table).is_dir() and holds(as_path(table), ROOT_FILE):
        return Store(table)
    return table if isinstance(table, Store) else None


def split_table(table: Table, spec: Spec, spelling: Spelling | None) -> Iterator[Table]:
    """The parts of a store or of wide tables. Any other stays whole, since a sample's rows may lie anywhere in it."""
    schema, has_rows = spec.table, False
    if store := _as_store(table):
        size = rows_per_partition(store.schema.inputs.width)
        yield from (StorePart(store, slice(start, start + size)) for start in range(0, len(store), size))
    elif schema.time or schema.shape or not isinstance(table, Location):
        yield table
    else:
        for file in open_tables(table, schema.columns, spelling or Spelling()):
            for rows in file.partitions(schema.columns):
                has_rows = True
                yield FilePart(file.path, _without_blank_rows(rows, schema))
        require(has_rows, f"{table} has a header but no rows.")


def read_table(
    table: Table, spec: Spec, scale: float, spelling: Spelling | None, needed: list[str], optional: list[str]
) -> Reading:
    """Reads the values and the given roles, and ignores every other column."""
    schema, spelling = spec.table, spelling or Spelling()
    require(np.isfinite(scale) and scale > 0, f"The scale must be above 0, but is {scale}.")
    roles = {role: name for role, name in schema.roles.items() if role in ("id", *needed, *optional)}
    keys = schema.joined.keys if schema.joined else ()
    wanted = [name for name in (*roles.values(), schema.time, *schema.value_columns, *keys) if name]
    if store := _as_store(table):
        table = StorePart(store, slice(None))
    if isinstance(table, StorePart):
        roles, table = {"id": table.store.schema.id or "id"} | roles, from_store(*table, spec, scale)
    if isinstance(table, Samples):
        missing = [roles[role] for role in needed if role not in table.index]
        require(not missing, f"The store has no {listing(missing)}.")
        facts = own_facts(table, spec.metadata.roles, schema).reset_index(drop=True)
        facts = facts.astype({role: "str" for role in schema.text_roles if role in facts})
        return Reading(
            Samples(facts, table.values), {role: facts[role].array for role in roles if role in facts}, roles
        )
    source, table = (
        table if isinstance(table, FilePart) else (table if isinstance(table, Location) else "the data", table)
    )
    with frames.about(source):
        table, values = _as_frame(table, wanted, schema, spelling)
        frame = frames.join(frames.folded(table, wanted), schema.joined)
        missing = [roles[role] for role in needed if roles[role] not in frame]
        require(not missing, f"there is no column {listing(missing)}.")
        parsed = [role for role in roles if role != "id" or schema.time]  # an id that joins no rows is only passed on
        samples, first_rows = to_samples(frame, schema, spelling, scale, parsed)
        samples = samples if values is None else Samples(samples.index, values * np.float32(scale))
        spec.preparation.check(samples, schema)
    spelled = {fold(header): str(header) for header in table.columns.tolist()}
    present = {role: name for role, name in roles.items() if name in frame}
    written = {role: frame[name].array.take(first_rows) for role, name in present.items()}
    if "season" in samples.index and samples.index["season"].any():
        written["season"], present["season"] = samples.index.pop("season").array, "season"
    facts = own_facts(samples, spec.metadata.roles, schema)
    facts.index = pd.RangeIndex(len(facts))
    headers = {role: spelled.get(name, name) for role, name in present.items()}
    return Reading(Samples(facts, samples.values), written, headers)


def _as_frame(
    table: Table, wanted: list[str], schema: Schema, spelling: Spelling
) -> tuple[pd.DataFrame, Values | None]:
    """The columns and, for images and arrays, the values that lie beside them."""
    if schema.image and isinstance(table, Location):
        with open_images(table) as source:
            frame = source.table()
            return frame, np.array(
                [source.read(path, schema.shape, schema.image) for path in frame["image"]], np.float32
            )
    if schema.shape:
        require(
            not isinstance(table, pd.DataFrame | Location), "this model takes `Arrays` or a `Dataset`, not a table."
        )
        arrays = Arrays.of(table)
        values = arrays.flat_values(schema.shape)
        return arrays.table(len(values), str(schema.label or schema.target)), values
    if isinstance(table, pd.DataFrame):
        return table, None
    require(isinstance(table, Location), "this model takes a DataFrame or a table's file.")
    parts = [_without_blank_rows(file.read(wanted), schema) for file in open_tables(table, wanted, spelling)]
    return pd.concat([frames.folded(part, wanted) for part in parts]) if len(parts) > 1 else parts[0], None


def _without_blank_rows(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    has_only_values = set(map(fold, frame.columns)) <= set(schema.value_columns)  # then an empty row is still a sample
    return frame if has_only_values else frame.dropna(how="all")


def is_empty(table: Table | None) -> bool:
    return table is None or (isinstance(table, pd.DataFrame | Samples) and not len(table))


def read_facts(metadata: Mapping[str, Any] | None, spec: Spec) -> Facts:
    """From metadata under the table's column names, to facts by role. None means unknown."""
    by_name = available_fields(spec.table) | {name: role for role, name in spec.table.roles.items()}
    by_name |= {"lat": "lat", "lon": "lon"}
    known = {name: role for name, role in by_name.items() if role in spec.metadata.roles}
    facts: Facts = {}
    for name, value in (metadata or {}).items():
        require(known, f"The model has no metadata {name!r}. It was trained with none.")
        require_known(fold(name), known, f"The model has no metadata {name!r}.")
        role, cell = known[fold(name)], pd.Series([value], name=name)
        with frames.about("metadata"):
            is_text = role in spec.table.text_roles
            fact = cells.text(cell)[0] if is_text else float(cells.numbers(cell.to_frame(), Spelling())[0, 0])
        facts[role] = None if pd.isna(fact) else fact
        limit = frames.MAX_DEGREES.get(role, frames.MAX_MEASUREMENT)
        require(is_text or not abs(fact) > limit, f"The metadata {name!r} cannot be {value!r}.")
    require(("lat" in facts) == ("lon" in facts), "Give both the latitude and the longitude, or neither.")
    return facts
