"""Task-Informed Meta-Learning. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from timl_dist.errors import InputError, RunError

if TYPE_CHECKING:
    from timl_dist.api import load, register, train
    from timl_dist.data.arrays import Arrays
    from timl_dist.data.csv_file import Spelling
    from timl_dist.distributed.jobs import Job, submit
    from timl_dist.evaluation.experiment import evaluate, experiment
    from timl_dist.importers.arrays import import_arrays
    from timl_dist.importers.columns import Columns
    from timl_dist.importers.images import Clustered, import_images
    from timl_dist.importers.table import import_table
    from timl_dist.sweeps.sweep import sweep

__all__ = [
    "Arrays",
    "Clustered",
    "Columns",
    "InputError",
    "Job",
    "RunError",
    "Spelling",
    "evaluate",
    "experiment",
    "import_arrays",
    "import_images",
    "import_table",
    "load",
    "register",
    "submit",
    "sweep",
    "train",
]

_MODULE_OF = {
    "Arrays": "data.arrays",
    "Clustered": "importers.images",
    "Columns": "importers.columns",
    "Job": "distributed.jobs",
    "Spelling": "data.csv_file",
    "evaluate": "evaluation.experiment",
    "experiment": "evaluation.experiment",
    "import_arrays": "importers.arrays",
    "import_images": "importers.images",
    "import_table": "importers.table",
    "load": "api",
    "register": "api",
    "submit": "distributed.jobs",
    "sweep": "sweeps.sweep",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
