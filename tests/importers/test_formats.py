import gzip
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray
from pyproj import Transformer

import timl_dist as timl
from tests import tables
from tests.importers.test_table import LONG, LONG_COLUMNS, WIDE
from tests.rasters import write_vector
from tests.running import TIML, result_of, wait_until
from tests.tables import CROP_COLUMNS


def fingerprint(source, columns=CROP_COLUMNS, **options):
    return timl.import_table(source, "store", columns, overwrite=True, **options).manifest.fingerprint


def workbook(table, path="t.xlsx"):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["About this file"]).to_excel(book, sheet_name="notes")
        table.to_excel(book, sheet_name="fields", index=False, startrow=2, startcol=1)


def points(path):
    write_vector(path, WIDE.drop(columns=["lat", "lon"]), shapely.points(WIDE[["lon", "lat"]]), "EPSG:4326")


WRITERS = {
    "t.parquet": WIDE.to_parquet,
    "t.xlsx": lambda _: workbook(WIDE),
    "t.geojson": points,
    "t.gpkg": points,
    "t.shp": points,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_store_and_the_same_predictions(name, classifier):
    WRITERS[name](name)
    assert fingerprint(name) == fingerprint(WIDE)
    from_file, from_frame, from_store = (
        classifier.adapt(t, positive="rice").predict(t).set_index("field") for t in (name, WIDE, "store")
    )
    pd.testing.assert_frame_equal(from_file, from_frame)
    np.testing.assert_allclose(from_store["probability"][from_frame.index], from_frame["probability"], atol=1e-5)


def test_dates_may_be_typed_or_counted():
    clean, dates = fingerprint(LONG, LONG_COLUMNS), pd.to_datetime(LONG["date"])
    workbook(LONG.assign(date=dates))
    LONG.assign(date=dates).to_parquet("t.parquet")
    assert fingerprint("t.xlsx", LONG_COLUMNS) == fingerprint("t.parquet", LONG_COLUMNS) == clean
    serials = LONG.assign(date=(dates - pd.Timestamp("2020-12-06")).dt.days + 44_171)  # as a spreadsheet shows that day
    assert fingerprint(serials, LONG_COLUMNS, spelling=timl.Spelling(date_format="excel")) == clean


def test_two_sheets_that_both_fit_need_a_choice():
    with pd.ExcelWriter("t.xlsx") as book:
        WIDE.to_excel(book, sheet_name="2020")
        WIDE[:5].to_excel(book, sheet_name="2021")
    with pytest.raises(timl.InputError, match=r"'2020', '2021'.*--sheet"):
        fingerprint("t.xlsx")
    assert fingerprint("t.xlsx", spelling=timl.Spelling(sheet="2021")) == fingerprint(WIDE[:5])


def test_a_projected_polygon_gives_a_position_in_degrees():
    xy = Transformer.from_crs(4326, 3857, always_xy=True).transform(WIDE["lon"], WIDE["lat"])
    write_vector("t.gpkg", WIDE.drop(columns=["lat", "lon"]), shapely.buffer(shapely.points(*xy), 5), "EPSG:3857")
    found, expected = (
        timl.import_table(t, n, CROP_COLUMNS).index[["lat", "lon"]] for n, t in (("a", "t.gpkg"), ("b", WIDE))
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_many_files_may_split_the_rows_or_the_bands():
    Path("parts").mkdir()
    LONG[:100].to_csv("parts/a.csv", sep=";")
    LONG[100:].drop(columns="evi").to_parquet("parts/b.parquet")
    LONG[100:][["field", "date", "evi"]].to_csv("parts/c.csv")
    assert (
        fingerprint("parts", LONG_COLUMNS)
        == fingerprint(["parts/*.csv", "parts/b.parquet"], LONG_COLUMNS)
        == fingerprint(LONG, LONG_COLUMNS)
    )
    Path("parts/d.csv").write_text("field,date,evi\nf0001,2020-12-06,cloud\n")
    with pytest.raises(timl.InputError, match=r"^parts/d.csv: row 2, column 'evi'"):
        fingerprint("parts", LONG_COLUMNS)


def test_xarray_makes_a_store():
    cube = LONG.set_index(["field", "date"]).to_xarray()
    assert fingerprint(cube.to_dataframe(), LONG_COLUMNS) == fingerprint(LONG, LONG_COLUMNS)
    assert xarray.open_zarr("store")["series"].shape == (40, 8, 2)


def test_an_archive_past_the_limit_is_refused():
    row = b"a," + b"1" * 1000 + b"\n"
    Path("t.csv.gz").write_bytes(gzip.compress(b"crop,size,note\n" + (b"a,1," + row[2:]) * 120_000))
    with pytest.raises(timl.InputError, match="over 200 times its size"):
        fingerprint("t.csv.gz", timl.Columns(label="crop", features=["size"]))
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/b.png", bytes(70 * 2**20))
    for importer in (
        lambda: fingerprint("t.xlsx"),
        lambda: timl.import_images("t.xlsx", "s"),
        lambda: timl.import_histograms("t.xlsx", "s"),
    ):
        with pytest.raises(timl.InputError, match="over 200 times its size"):
            importer()


def test_a_killed_import_leaves_no_store_and_the_same_command_then_succeeds(tmp_path):
    table = tables.crops(20_000).replace({"crop": {"rice": "<b>$x^$"}})
    table.to_csv("t.csv")
    words = ["import", "table", "t.csv", "store", "--id", "field", "--label", "crop", "--series", "ndvi_*"]
    with subprocess.Popen([TIML, *words]) as process:
        wait_until(Path(".store.import/scratch/store").exists)
        process.kill()
    assert not Path("store").exists()
    report = result_of(*words)
    assert (report["samples"], sorted(path.name for path in tmp_path.iterdir())) == (80_000, ["store", "t.csv"])
    assert result_of("inspect", "store", "--plot", "look.png") == report | {"plot": "look.png"}
    assert Path("look.png").read_bytes().startswith(b"\x89PNG")
