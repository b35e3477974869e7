import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
from PIL import Image

import timl_dist as timl
from tests.running import result_of, trained
from tests.tables import stripes


def test_pixels_and_groups_come_back_from_a_folder_or_a_zip():
    pixels = stripes(Path("all/wrapper"), groups=2, classes=2, images=3)
    Path("all/wrapper/g0/c0/notes.txt").touch()
    Path("all/wrapper/g0/c0/._0.png").touch()
    store = timl.import_images("all", "store")
    data = xarray.open_zarr("store")
    for path, image in zip(data["id"].values, data["images"].values, strict=True):
        np.testing.assert_array_equal(image[0], pixels[path.removeprefix("wrapper/")])
    assert store.manifest.categories == {"label": ["g0/c0", "g0/c1", "g1/c0", "g1/c1"], "group_0": ["g0", "g1"]}
    zipped = result_of("import", "images", shutil.make_archive("all", "zip", "all"), "zipped")
    assert zipped["fingerprint"] == store.manifest.fingerprint


def test_any_mode_and_size_becomes_one_shape():
    Path("images/a").mkdir(parents=True)
    Image.new("RGB", (30, 10), (255, 0, 0)).save("images/a/1.PNG")
    Image.new("LA", (8, 8), (0, 0)).save("images/a/2.png")
    store = timl.import_images("images", "store", size=4, invert=True)
    assert (store.schema.shape, store.schema.groups) == ((3, 4, 4), ())
    assert store.read(np.arange(2))[:, ::16].tolist() == [[0, 255, 255], [0, 0, 0]]


def test_a_link_back_up_repeats_no_image():
    stripes(Path("images"), 1, 2, 2)
    Path("images/g0/c0/up").symlink_to("..")
    assert len(timl.import_images("images", "store")) == 4


def test_a_damaged_image_is_named_and_leaves_no_store():
    stripes(Path("images"), 1, 2, 2)
    Path("images/g0/c1/1.png").write_text("not a picture")
    with pytest.raises(timl.InputError, match=r"g0/c1/1\.png"):
        timl.import_images("images", "store")
    assert not Path("store").exists()


def test_the_clustered_data_set_has_the_sizes_asked_for():
    stripes(Path("images"), 1, 12, 5)
    Path("edges").write_text("".join(f"n{n // 4} c{n}\nroot n{n // 4}\n" for n in range(12)))
    wanted = timl.Clustered(clusters=2, classes=3, images=4, sizes=(4, 6))
    store = timl.import_images("images", "store", hierarchy="edges", clustered=wanted)
    assert list(store.index["label"].value_counts()) == [4] * 6
    assert (
        sorted(parent for parent, child in store.manifest.hierarchy if parent == f"n{int(child[1:]) // 4}")
        == ["n0"] * 3 + ["n1"] * 3
    )
    with pytest.raises(timl.InputError, match="only 3 disjoint"):
        timl.import_images("images", "other", hierarchy="edges", clustered=timl.Clustered(4, 3, 4, (4, 6)))


@pytest.mark.parametrize("method", ["timl", "protonet"])
def test_from_images_to_a_prediction(method):
    stripes(Path("images"), 2, 6, 10)
    settings = {"method": method, "model.hidden": [16] * 3, "train.steps": 120, "train.shards": 1, "train.lr": 0.005}
    trained(timl.import_images("images", "store"), "run", settings)
    stripes(Path("labelled"), 1, 4, 2, seed=1)
    stripes(Path("new"), 1, 4, 10, seed=2)
    scores = timl.load("run").adapt("labelled").predict("new")
    assert (scores["prediction"] == scores["image"].str.split("/").str[1]).mean() > 0.8
