"""The table that `--join` names."""

from timl_dist.data import cells, frames
from timl_dist.data.schema import Lookup, Schema
from timl_dist.data.spelling import Spelling
from timl_dist.data.table_file import TableFile
from timl_dist.errors import listing, require


def read_lookup(joined: TableFile, file: TableFile, schema: Schema, spelling: Spelling) -> Lookup:
    with frames.about(joined.path):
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


def remembered(lookup: Lookup | None, schema: Schema) -> Lookup | None:
    """A model remembers what was joined to its tasks or groups, but never a sample's values or an answer."""
    if lookup is None or not set(lookup.keys) <= {schema.task, *schema.groups}:
        return None
    kept = {name: column for name, column in lookup.columns.items() if name not in (schema.label, schema.target)}
    return Lookup(keys=lookup.keys, columns=kept)
