"""Reads a class hierarchy."""

from importlib.resources import files

import numpy as np
import pandas as pd

from timl_dist.data import cells, frames
from timl_dist.data.files import Location
from timl_dist.data.hierarchy import Hierarchy
from timl_dist.data.spelling import Spelling
from timl_dist.data.table_file import TableFile
from timl_dist.data.tables import open_table
from timl_dist.errors import InputError, require

COLUMNS = ["parent", "child"]
MAX_EDGES = 1_000_000


def read_hierarchy(source: Location, spelling: Spelling) -> Hierarchy:
    """From a table with the columns parent and child, from WordNet's `parent child` lines, or "fao"."""
    if source == "fao":
        source, spelling = str(files(__package__) / "fao_groups.csv"), Spelling()
    file = open_table(source, COLUMNS, spelling)
    with frames.about(source):
        if set(COLUMNS) <= set(file.names):
            table = frames.select(file.read(COLUMNS), COLUMNS)[COLUMNS].apply(cells.text).dropna(how="all")
            frames.require_filled(table["child"], "child")
            table = table.dropna()  # a row with no parent names a root
        else:
            table = _wordnet_edges(file, spelling)
        require(len(table) <= MAX_EDGES, f"it has over {MAX_EDGES:,} edges.")
        parent, child = table.to_numpy().T
        is_own_group = [a.casefold() == b.casefold() for a, b in zip(parent, child, strict=True)]  # as in Maize,maize
        cells.check_case([*parent, *child[np.logical_not(is_own_group)]], "parent")
        return Hierarchy(table.itertuples(index=False, name=None))


def _wordnet_edges(file: TableFile, spelling: Spelling) -> pd.DataFrame:
    advice = "it needs the columns 'parent' and 'child', or two names on each line with a space between."
    try:
        table = pd.read_csv(
            file.path, sep=r"\s+", header=None, dtype="str", na_filter=False, encoding=spelling.encoding
        )
    except ValueError:
        raise InputError(advice) from None
    require(len(file.names) == 1 and table.shape[1] == 2 and (table != "").all(axis=None), advice)
    return table
