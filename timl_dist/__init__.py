"""Task-Informed Meta-Learning. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from timl_dist.errors import InputError, RunError

if TYPE_CHECKING:
    from timl_dist.api import load, register, train
    from timl_dist.data.arrays import Arrays
    from timl_dist.data.spelling import Spelling
    from timl_dist.distributed.jobs import Job, submit
    from timl_dist.distributed.scheduler import on_ray
    from timl_dist.evaluation.experiment import evaluate, experiment
    from timl_dist.importers.arrays import import_arrays
    from timl_dist.importers.calendar import Calendar
    from timl_dist.importers.columns import Columns
    from timl_dist.importers.cropharvest import import_cropharvest
    from timl_dist.importers.cybench import import_cybench
    from timl_dist.importers.histograms import import_histograms
    from timl_dist.importers.images import Clustered, import_images
    from timl_dist.importers.rasters import import_rasters
    from timl_dist.importers.table import import_table
    from timl_dist.maps.area import draw_points, estimate_area
    from timl_dist.maps.mapping import make_map
    from timl_dist.sweeps.sweep import sweep

__all__ = [
    "Arrays",
    "Calendar",
    "Clustered",
    "Columns",
    "InputError",
    "Job",
    "RunError",
    "Spelling",
    "draw_points",
    "estimate_area",
    "evaluate",
    "experiment",
    "import_arrays",
    "import_cropharvest",
    "import_cybench",
    "import_histograms",
    "import_images",
    "import_rasters",
    "import_table",
    "load",
    "make_map",
    "on_ray",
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
    "Spelling": "data.spelling",
    "evaluate": "evaluation.experiment",
    "experiment": "evaluation.experiment",
    "import_arrays": "importers.arrays",
    "import_images": "importers.images",
    "import_table": "importers.table",
    "Calendar": "importers.calendar",
    "import_rasters": "importers.rasters",
    "import_cropharvest": "importers.cropharvest",
    "import_cybench": "importers.cybench",
    "import_histograms": "importers.histograms",
    "on_ray": "distributed.scheduler",
    "make_map": "maps.mapping",
    "draw_points": "maps.area",
    "estimate_area": "maps.area",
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
