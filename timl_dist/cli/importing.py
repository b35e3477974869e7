"""`timl import`."""

from typing import Annotated

from typer import Argument, Option

from timl_dist.cli.inspecting import describe_store, show
from timl_dist.cli.options import DateFormat, Decimal, Encoding, Hierarchy, Json, Overwrite, spelling


def table(
    source: Annotated[str, Argument(help="A CSV file, which may be compressed.")],
    store: Annotated[str, Argument(help="The Zarr store to write.")],
    id: Annotated[str | None, Option(help="Names each sample. Without it, each row is one.")] = None,
    label: Annotated[str | None, Option(help="The class to learn.")] = None,
    target: Annotated[str | None, Option(help="The number to learn.")] = None,
    series: Annotated[list[str] | None, Option(help="One band's columns, such as 'ndvi_*'. Repeatable.")] = None,
    features: Annotated[list[str] | None, Option(help="Inputs that have no time. Repeatable.")] = None,
    time: Annotated[str | None, Option(help="In a table with a row for each date, the date or step.")] = None,
    task: Annotated[str | None, Option(help="Each of its values is a task, such as a county.")] = None,
    group: Annotated[list[str] | None, Option(help="Bounds tasks. Repeated, groups nest in order.")] = None,
    year: Annotated[str | None, Option(help="Orders rows in time.")] = None,
    lat: Annotated[str | None, Option(help="Latitude in degrees, unless it has a usual name.")] = None,
    lon: Annotated[str | None, Option(help="Longitude in degrees, unless it has a usual name.")] = None,
    join: Annotated[str | None, Option(help="A CSV file to left-join on the shared column names.")] = None,
    hierarchy: Hierarchy = None,
    nodata: Annotated[list[float] | None, Option(help="A value that means missing, as -9999 does.")] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    date_format: DateFormat = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Import a wide or long table. A column is named exactly or by a pattern, and the others are ignored."""
    from timl_dist import Columns, import_table

    columns = Columns(id, label, target, series or (), features or (), time, task, group or (), year, lat, lon)
    written = spelling(encoding, decimal, date_format)
    imported = import_table(
        source,
        store,
        columns,
        join=join,
        hierarchy=hierarchy,
        nodata=nodata or (),
        spelling=written,
        overwrite=overwrite,
    )
    show(describe_store(imported), json)


def images(
    sources: Annotated[list[str], Argument(help="Folders or zip files, with a folder for each class.")],
    store: Annotated[str, Argument(help="The Zarr store to write.")],
    size: Annotated[int | None, Option(help="The side in pixels. By default the images' own, up to 84.")] = None,
    invert: Annotated[bool, Option("--invert", help="Swap dark and light.")] = False,
    hierarchy: Hierarchy = None,
    clusters: Annotated[int | None, Option(help="Keep only this many clusters of the hierarchy.")] = None,
    classes_per_cluster: Annotated[int, Option(help="With --clusters, how many to keep.")] = 10,
    images_per_class: Annotated[int, Option(help="With --clusters, how many to keep.")] = 100,
    cluster_size: Annotated[tuple[int, int], Option(help="The fewest and most classes below a cluster.")] = (15, 25),
    seed: Annotated[int, Option(min=0, help="With --clusters, fixes what is kept.")] = 0,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Import images. A folder above the classes' folders is their group."""
    from timl_dist import Clustered, import_images

    kept = None if clusters is None else Clustered(clusters, classes_per_cluster, images_per_class, cluster_size, seed)
    imported = import_images(
        sources, store, size=size, invert=invert, hierarchy=hierarchy, clustered=kept, overwrite=overwrite
    )
    show(describe_store(imported), json)
