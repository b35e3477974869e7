"""`timl map` and `timl area`."""

import json as json_module
from typing import Annotated

from typer import Argument, Option

import timl_dist as timl
from timl_dist.cli.inspecting import show
from timl_dist.cli.options import (
    DateFormat,
    Decimal,
    Encoding,
    Json,
    ModelArgument,
    Nodata,
    Overwrite,
    RasterScale,
    Sheet,
    TrustCode,
    spelling,
)
from timl_dist.errors import require


def map(
    model: ModelArgument,
    rasters: Annotated[list[str], Argument(help="GeoTIFF files on one grid, or folders of them.")],
    out: Annotated[str, Option(metavar="FILE", help="The GeoTIFF to write. If it was cut short, it resumes.")],
    positive: Annotated[str | None, Option(help="With a model that is not adapted, the class to detect.")] = None,
    scale: RasterScale = None,
    nodata: Nodata = None,
    min_seen: Annotated[float, Option(help="The share of its values that a pixel needs.")] = 0.25,
    tile: Annotated[
        int | None, Option(help="A tile's side in pixels. By default it follows the files' blocks.")
    ] = None,
    workers: Annotated[int | None, Option(help="How many tiles to score at once. By default, one a core.")] = None,
    address: Annotated[str | None, Option(help="A Ray cluster to work on, in place of local cores.")] = None,
    trust_code: TrustCode = False,
    date_format: DateFormat = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Map a raster stack: each pixel's probability and class."""
    from timl_dist.cli.bars import Bar

    with Bar() as bar:
        mapped = timl.make_map(
            timl.load(model, trust_code),
            rasters,
            out,
            positive=positive,
            scale=scale,
            nodata=nodata or (),
            min_seen=min_seen,
            tile=tile,
            workers=workers,
            address=address,
            spelling=timl.Spelling(date_format=date_format),
            overwrite=overwrite,
            on_tile=lambda done, tiles: bar.advance(done, tiles, f"tile {done:,}/{tiles:,}"),
        )
    show(mapped.model_dump(), json)
    if not json:
        print("A count of pixels is no area. For one, go on with `timl area`.")


def area(
    map: Annotated[str, Argument(help="A map from `timl map`.")],
    checked: Annotated[str | None, Argument(help="The drawn points, with their labels filled in.")] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="The CSV file for the points to check, or for the areas.")
    ] = None,
    points: Annotated[int, Option(help="How many points to draw.")] = 500,
    seed: Annotated[int, Option(min=0, help="Fixes the draw.")] = 0,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Draw points from a map to check. Given the checked points, estimate each class's area and the map's accuracy."""
    from timl_dist.data.files import as_path, write_csv

    require(out or checked, "Name the file for the points to check with --out, or give the checked points.")
    if out and as_path(out).exists():
        require(overwrite, f"{out} exists already. Choose another name, or replace it with --overwrite.")
        require(
            all(as_path(out).resolve() != as_path(given).resolve() for given in (map, checked or map)),
            f"--out would replace the input {out}.",
        )
    if checked is None:
        write_csv(str(out), drawn := timl.draw_points(map, points, seed))
        show(
            {"out": out, "points": len(drawn), "next": "Fill in each point's label, and give the file to `timl area`."},
            json,
        )
        return
    found = timl.estimate_area(map, checked, spelling(encoding, decimal, None, sheet))
    if out:
        write_csv(out, found.classes)
    if json:
        show(vars(found) | {"classes": json_module.loads(found.classes.to_json(orient="records"))}, json)
        return
    table = found.classes[["class"]].copy()
    for name, form in (("hectares", ",.0f"), ("users_accuracy", ".2f"), ("producers_accuracy", ".2f")):
        ends = found.classes[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        table[name.replace("s_", "'s ")] = [
            f"{value:{form}} ({low:{form}} to {high:{form}})" for value, low, high in ends
        ]
    print(table.to_string(index=False), end="\n\n")
    print("Overall accuracy is {:.2f} ({:.2f} to {:.2f}).".format(*found.accuracy), end=" ")
    print(
        f"Intervals are 95%, from {found.points:,} points on {found.mapped_hectares:,.0f} ha.",
        *found.cautions,
        sep="\n",
    )
