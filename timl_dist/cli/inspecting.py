"""`timl inspect`, and how results are printed."""

import json as json_module
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from timl_dist.cli.options import Json
from timl_dist.errors import require

if TYPE_CHECKING:
    from upath import UPath

    from timl_dist.data.schema import Schema
    from timl_dist.data.store import Store
    from timl_dist.inference.saved import Saved

MOST_SHOWN = 8
A_LINE_EACH = ("left_out", "first_left_out", "samples_that")


def inspect(
    path: Annotated[str, Argument(metavar="STORE|RUN|MODEL|MAP", help="What to describe.")],
    picture: Annotated[
        str | None, Argument(metavar="[FILE]", help="With --plot, the PNG file. By default STORE.png.")
    ] = None,
    plot: Annotated[bool, Option("--plot", help="Draw a store's samples on a map, and its seasonal curves.")] = False,
    json: Json = False,
) -> None:
    """Describe a store, a run, a model or a map."""
    from timl_dist.data.files import as_path, holds, is_mlflow_uri
    from timl_dist.data.store import ROOT_FILE, Store

    folder = None if is_mlflow_uri(path) else as_path(path)
    require(plot or not picture, f"Name one thing to describe. To draw {picture}, pass --plot.")
    if plot:
        from timl_dist.evaluation.overview import draw_store

        draw_store(store := Store(path), picture := picture or f"{as_path(store.location).stem}.png")
        show(describe_store(store) | {"plot": picture}, json)
    elif folder and holds(folder, ROOT_FILE):
        show(describe_store(Store(path)), json)
    elif folder and folder.suffix.lower() in (".tif", ".tiff"):
        show(_describe_map(path), json)
    else:
        show((folder and _describe_run(folder)) or _describe_saved(path), json)


def describe_store(store: "Store") -> dict[str, Any]:
    from timl_dist.data.store import LEFT_OUT_FILE

    schema, index, report = store.schema, store.index, store.manifest.report
    facts = {"store": store.location, "samples": len(store), **_inputs(schema), "gaps": round(report.gaps, 4)}
    if schema.label:
        facts["classes"] = index["label"].value_counts().to_dict()
        facts["class_groups"] = store.manifest.class_groups
    for role in sorted({"target", "year"} & set(index)):
        facts[role] = {"column": schema.roles[role], "from": index[role].min(), "to": index[role].max()}
    if schema.task:
        facts["task"] = {"column": schema.task, "values": index["task"].nunique()}
    facts["groups"] = {name: index[role].nunique() for role, name in schema.group_roles.items()}
    return facts | {
        "position": [name for name in (schema.lat, schema.lon) if name],
        "polygons": len(store.manifest.categories["parcel"]) if schema.parcel else None,
        "test_sets": store.manifest.test_sets,
        **report.model_dump(
            include={"tasks", "duplicates", "conflicting_labels", "impossible_positions", "left_out", "first_left_out"}
        ),
        "all_left_out": f"{store.location}/{LEFT_OUT_FILE}" if report.left_out else None,
        "samples_that": report.notes,
        "format_version": store.manifest.format_version,
        "fingerprint": store.manifest.fingerprint,
    }


def _describe_run(folder: "UPath") -> dict[str, Any]:
    from timl_dist.training.checkpoint import read_checkpoint
    from timl_dist.training.run import CHECKPOINT, RESULT

    if (folder / RESULT).exists():
        return {"finished": True, **json_module.loads((folder / RESULT).read_text()), **_describe_saved(str(folder))}
    if not (folder / CHECKPOINT).exists():
        return {}
    progress = read_checkpoint(folder / CHECKPOINT).progress
    step, steps = (progress.earlier_steps + n for n in (progress.step, progress.steps))
    return {"finished": False, "step": step, "steps": steps, "validation_score": progress.best_score}


def _describe_map(path: str) -> dict[str, Any]:
    from timl_dist.maps.map_file import MapFile

    file = MapFile.open(path)
    return {"map": path, "classes": file.classes, "height": file.grid.height, "width": file.grid.width}


def _describe_saved(model: str) -> dict[str, Any]:
    from timl_dist.api import fetch

    return describe_model(fetch(model))


def describe_model(saved: "Saved") -> dict[str, Any]:
    spec, adaptation = saved.spec, saved.adaptation
    return {
        "predicts": spec.table.label or spec.table.target,
        **_inputs(spec.table),
        "backbone": spec.blueprint.model.factory or spec.blueprint.model.backbone,
        "parameters": sum(array.size for array in saved.weights.values()),
        "training_classes": list(spec.classes),
        "adapted_on_samples": adaptation.support_samples,
        "adapted_to": list(adaptation.classes),
        "fixed_metadata": {spec.table.roles.get(role, role): fact for role, fact in adaptation.facts.items()},
        "store_fingerprint": spec.store_fingerprint,
        "weights_sha256": saved.weights_sha256,
    }


def _inputs(schema: "Schema") -> dict[str, Any]:
    lists = {name: list(getattr(schema, name)) for name in ("shape", "bands", "times", "features")}
    ranges = {band: f"{low!r}:{high!r}" for band, (low, high) in schema.binned.items()}
    return lists | {"season": schema.season and schema.season.model_dump(), "bin_ranges": ranges}


def show(facts: Mapping[str, Any], json: bool) -> None:
    if json:
        print(json_module.dumps(facts))
        return
    for key, value in facts.items():
        if key in A_LINE_EACH:
            for number, entry in enumerate([{k: v} for k, v in value.items()] if isinstance(value, dict) else value):
                print(f"{key.replace('_', ' ') * (not number):22}{_plain(entry)}")
        elif value not in (None, [], {}):
            print(f"{key.replace('_', ' '):22}{_plain(value)}")


def _plain(value: Any) -> str:
    if isinstance(value, dict | list):
        items = (
            [f"{_plain(k)}: {_plain(v)}" for k, v in value.items()] if isinstance(value, dict) else map(_plain, value)
        )
        *first, last = items
        if len(value) <= MOST_SHOWN:
            return ", ".join([*first, last])
        return f"{', '.join(first[: MOST_SHOWN - 2])}, ..., {last} ({len(value):,} in all)"
    if isinstance(value, float):
        return f"{value:.5g}"
    return str(value) if str(value).isprintable() else repr(value)  # a label cannot steer the terminal
