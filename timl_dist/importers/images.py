"""Imports folders or zip files of images."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
from PIL import Image

from timl_dist.data import cells
from timl_dist.data.csv_file import Spelling
from timl_dist.data.files import Location
from timl_dist.data.hierarchy import Hierarchy
from timl_dist.data.images import ImageSource, open_images
from timl_dist.data.schema import MAX_VALUES_PER_SAMPLE, ImageStyle, Schema
from timl_dist.data.store import Store
from timl_dist.errors import listing, require
from timl_dist.importers.hierarchy import read_hierarchy
from timl_dist.importers.writer import check_destination, write_store

DEFAULT_MAX_SIZE = 84
IMAGES_PER_JOB = 512
IMAGES_LOOKED_AT = 100


@dataclass(frozen=True)
class Clustered:
    """Keeps a random part of the images: classes that are close within a cluster, and far between clusters."""

    clusters: int = 15
    classes: int = 10
    images: int = 100
    sizes: tuple[int, int] = (15, 25)
    """How many classes a node must have below it to be a cluster."""
    seed: int = 0


def import_images(
    sources: Location | Sequence[Location],
    store: Location,
    *,
    size: int | None = None,
    invert: bool = False,
    hierarchy: Location | None = None,
    clustered: Clustered | None = None,
    overwrite: bool = False,
    scheduler: Any = "threads",
) -> Store:
    """Images are cropped square and resized to `size`, by default their own up to 84 pixels."""
    check_destination(store, overwrite)
    relations = read_hierarchy(hierarchy, Spelling()) if hierarchy else None
    with ExitStack() as stack:
        opened = [
            stack.enter_context(open_images(one)) for one in ([sources] if isinstance(sources, Location) else sources)
        ]
        index, left_out = _index(opened)
        if clustered:
            index, relations = _keep_clusters(index, relations, clustered)
        index = index.sort_values([role for role in ("group_0", "label", "id") if role in index])
        images = [(opened[source], path) for source, path in zip(index["source"], index["id"], strict=True)]
        style, shape = ImageStyle(invert=invert), _shape(images, size)
        schema = Schema(id="image", label="label", groups=("group",) * ("group_0" in index), shape=shape, image=style)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="timl-import-"))
        values = np.memmap(Path(scratch, "values"), np.uint8, "w+", shape=(len(index), schema.inputs.width))

        def decode(start: int) -> None:
            for row, (source, path) in enumerate(images[start : start + IMAGES_PER_JOB], start):
                values[row] = source.read(path, shape, style)

        dask.compute(*map(dask.delayed(decode), range(0, len(index), IMAGES_PER_JOB)), scheduler=scheduler)
        return write_store(store, schema, index, values, left_out, relations, scheduler)


def _index(sources: list[ImageSource]) -> tuple[pd.DataFrame, dict[str, int]]:
    table = pd.concat([source.table().assign(source=n) for n, source in enumerate(sources)], ignore_index=True)
    index = table.dropna(subset="label").rename(columns={"image": "id", "group": "group_0"})
    require(len(index), f"{sources[0].location} needs a folder for each class, with its images inside.")
    index[["label", "group_0"]] = index[["label", "group_0"]].apply(cells.text)
    if (index.groupby("source")["group_0"].nunique() == 1).all():  # a folder around everything is no group
        index = index.drop(columns="group_0")
    elif (index.groupby("label")["group_0"].nunique() > 1).any():
        index["label"] = index["group_0"] + "/" + index["label"]
    return index, {"no class folder": len(table) - len(index)} if len(table) > len(index) else {}


def _shape(images: list[tuple[ImageSource, str]], size: int | None) -> tuple[int, int, int]:
    """Grey if all those looked at are."""
    sides, grey = [], True
    for source, path in images[:: max(1, len(images) // IMAGES_LOOKED_AT)]:
        with source.opened(path) as image:
            sides.append(min(image.size))
            grey &= Image.getmodebase(image.mode) == "L"
    side, channels = min(int(np.median(sides)), DEFAULT_MAX_SIZE) if size is None else size, 1 if grey else 3
    most = int((MAX_VALUES_PER_SAMPLE / channels) ** 0.5)
    require(1 <= side <= most, f"--size must be from 1 to {most}.")
    return channels, side, side


def _keep_clusters(
    index: pd.DataFrame, hierarchy: Hierarchy | None, wanted: Clustered
) -> tuple[pd.DataFrame, Hierarchy]:
    require(hierarchy, "--clusters needs --hierarchy.")
    require(min(wanted.clusters, wanted.classes, wanted.images) > 0, "The numbers to keep must be above 0.")
    assert hierarchy
    counts, rng = index["label"].value_counts(), np.random.default_rng(wanted.seed)
    found = Hierarchy(hierarchy.above(list(counts.index))).clusters(counts.index, wanted.sizes)
    (low, high), edges = wanted.sizes, []
    require(
        len(found) >= wanted.clusters,
        f"{wanted.clusters} clusters were asked for, but there are only {len(found)} disjoint ones of {low} to {high} "
        "classes. Ask for fewer, or widen --cluster-size.",
    )
    for node in list(found)[: wanted.clusters]:
        enough = [name for name in found[node] if counts[name] >= wanted.images]
        require(
            len(enough) >= wanted.classes,
            f"The cluster {listing([node])} has {len(enough)} classes of {wanted.images} images, not {wanted.classes}.",
        )
        edges += [(node, str(name)) for name in rng.choice(enough, wanted.classes, replace=False)]
    kept = index[index["label"].isin([name for _, name in edges])]
    return kept.groupby("label").sample(wanted.images, random_state=rng), Hierarchy(edges)
