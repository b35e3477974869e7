"""Task-Informed Meta-Learning. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from timl_dist.errors import InputError, RunError

if TYPE_CHECKING:
    from timl_dist.api import load, train
    from timl_dist.data.csv_file import Spelling
    from timl_dist.importers.columns import Columns
    from timl_dist.importers.table import import_table

__all__ = ["Columns", "InputError", "RunError", "Spelling", "import_table", "load", "train"]

_MODULE_OF = {
    "Columns": "importers.columns",
    "Spelling": "data.csv_file",
    "import_table": "importers.table",
    "load": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
