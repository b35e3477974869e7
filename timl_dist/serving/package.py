"""Writes a model as an MLflow model: its folder, this package, a signature, an example and requirements."""

import ast
import logging
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

from timl_dist.data.seasons import COMMON_YEAR
from timl_dist.inference.saved import RUN_MODEL, Saved, Spec
from timl_dist.models.factory import PACKAGE, own_code
from timl_dist.serving import pyfunc

NEEDED = "fsspec google-crc32c mlflow networkx numcodecs numpy pandas pillow pyarrow pydantic safetensors scipy torch"
NEEDED += " universal-pathlib"
PARAM_TYPES = {str: "string", int: "long", float: "double"}


def write_pyfunc(saved: Saved, path: Path) -> None:
    logging.getLogger("mlflow.pyfunc").setLevel(logging.WARNING)
    code, libraries = _imported_by(saved.spec)
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted({*NEEDED.split(), *libraries})]
    with tempfile.TemporaryDirectory(prefix="timl-model-") as scratch:
        saved.write(folder := Path(scratch, RUN_MODEL))
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=pyfunc.__name__,
            data_path=str(folder),
            code_paths=list(map(str, [PACKAGE, *code])),
            signature=_signature(saved),
            input_example=_example(saved),
            pip_requirements=pins,
            metadata={"store_fingerprint": saved.spec.store_fingerprint, "weights_sha256": saved.weights_sha256},
        )


def _imported_by(spec: Spec) -> tuple[set[Path], set[str]]:
    """What a user's factory imports, itself or through their other modules: their own code, and libraries."""
    code, libraries = set[Path](), set[str]()
    sources, providers = [spec.blueprint.source], metadata.packages_distributions() if spec.blueprint.source else {}
    while sources:
        for node in ast.walk(ast.parse(sources.pop())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                names = [str(spec.blueprint.model.factory).partition(":")[0] if node.level else str(node.module)]
            for name in {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, PACKAGE.name}:
                if (path := own_code(name)) is None:
                    libraries.update(providers.get(name, ()))
                elif path not in code:
                    code.add(path)
                    sources += [file.read_text("utf-8") for file in ([path] if path.is_file() else path.rglob("*.py"))]
    return code, libraries


def _signature(saved: Saved) -> ModelSignature:
    """Every column is optional, because MLflow's own complaint about a missing one quotes the whole request.

    MLflow drops a column that is not named here, so both the imported spelling and the folded one are.
    """
    table, preparation = saved.spec.table, saved.spec.preparation
    # MLflow refuses integers for a double, so a channel that may come as whole numbers takes any type.
    is_fractional = dict(zip(table.channels, (np.array([preparation.low, preparation.high]) % 1).any(0), strict=True))
    doubles = {
        name for name, channel in zip(table.value_columns, table.value_channels, strict=True) if is_fractional[channel]
    }
    names = [*table.columns, *[pyfunc.ARRAY_COLUMN] * bool(table.shape)]
    spellings = {header: name for name in names for header in (table.headers.get(name, name), name)}
    # A request that loses a band is refused, but one that loses its labels or its position would be answered.
    others = set(table.columns) - set(table.value_columns)
    spellings |= {case(name): name for name in sorted(others) for case in (str.upper, str.title, str.capitalize)}
    columns: list[Any] = [
        ColSpec("double" if name in doubles else AnyType(), header, required=False)
        for header, name in spellings.items()
    ]
    outputs: list[Any] = [ColSpec("double" if table.target else AnyType(), "prediction")]
    outputs += [ColSpec("double", name) for name in (["probability"] if table.label else ["lower", "upper"])]
    params = [ParamSpec(name, PARAM_TYPES[type(default)], default) for name, default in pyfunc.PARAMS.items()]
    return ModelSignature(Schema(columns), Schema(outputs), ParamSchema(params))


def _example(saved: Saved) -> pd.DataFrame:
    """Two labelled samples and one to score. They are made from the training means, so they give no sample away."""
    table, preparation, adaptation = saved.spec.table, saved.spec.preparation, saved.adaptation
    shifts = np.array([[0.1], [-0.1], [0.05]])
    values = (preparation.mean + shifts * preparation.spread).round(4) + 0.0
    by_channel = dict(zip(table.channels, values.T, strict=True))
    columns: dict[Any, Any] = {table.id: ["a", "b", "c"]}
    if target := preparation.target:
        columns |= {table.task: "example", table.year: round(target.middle_year) + np.arange(3.0)}
        columns[table.target] = [round(target.mean, 2), round(target.mean, 2), None]
    else:
        columns[table.label] = [str(adaptation.classes[0]) if adaptation.classes else "this", "other", None]
    if table.shape:
        columns[pyfunc.ARRAY_COLUMN] = [np.full(table.shape, value).tolist() for value in values[:, 0]]
    elif table.time:
        columns |= by_channel | {table.time: f"{COMMON_YEAR}-" * bool(table.season) + table.times[0]}
    else:
        columns |= {
            name: by_channel[channel] for name, channel in zip(table.value_columns, table.value_channels, strict=True)
        }
    return pd.DataFrame({table.headers.get(name, name): column for name, column in columns.items() if name})
