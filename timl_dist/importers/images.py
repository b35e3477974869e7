"""Imports folders or zip files of images."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from timl_dist.data import cells
from timl_dist.data.files import Location, absolute
from timl_dist.data.hierarchy import Hierarchy
from timl_dist.data.images import ImageSource, open_images
from timl_dist.data.schema import MAX_VALUES_PER_SAMPLE, ImageStyle, Schema
from timl_dist.data.spelling import Spelling
from timl_dist.data.store import Store
from timl_dist.errors import listing, require
from timl_dist.importers.destination import destination
from timl_dist.importers.hierarchy import read_hierarchy
from timl_dist.importers.writer import Contents, write_store

DEFAULT_MAX_SIZE = 84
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
    relations = read_hierarchy(hierarchy, Spelling()) if hierarchy else None
    with ExitStack() as stack:
        where = stack.enter_context(destination(store, overwrite, scheduler))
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
        found = [(absolute(source.location), path) for source, path in images]

        def loader(part: slice) -> Callable[[], NDArray[np.uint8]]:
            return partial(_decode, found[part], shape, style)

        return write_store(where, Contents(schema, index, loader, left_out, relations))


def _decode(found: list[tuple[str, str]], shape: tuple[int, ...], style: ImageStyle) -> NDArray[np.uint8]:
    with ExitStack() as stack:
        sources = {place: stack.enter_context(open_images(place, [path])) for place, path in dict(found).items()}
        return np.array([sources[place].read(path, shape, style) for place, path in found])


def _index(sources: list[ImageSource]) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.concat([source.table().assign(source=n) for n, source in enumerate(sources)], ignore_index=True)
    index = table.dropna(subset="label").rename(columns={"image": "id", "group": "group_0"})
    require(len(index), f"{sources[0].location} needs a folder for each class, with its images inside.")
    index[["label", "group_0"]] = index[["label", "group_0"]].apply(cells.text)
    if (index.groupby("source")["group_0"].nunique() == 1).all():  # a folder around everything is no group
        index = index.drop(columns="group_0")
    elif (index.groupby("label")["group_0"].nunique() > 1).any():
        index["label"] = index["group_0"] + "/" + index["label"]
    return index, pd.DataFrame({"id": table["image"][table["label"].isna()], "reason": "no class folder"})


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
