from pathlib import Path

import pytest

import timl_dist as timl
from tests import tables
from timl_dist.data.hierarchy import Hierarchy
from timl_dist.importers.hierarchy import read_hierarchy


def edges(content):
    Path("edges").write_text(content)
    return sorted(read_hierarchy("edges", timl.Spelling()).graph.edges)


def test_wordnet_has_the_known_numbers_of_imagenet_clusters(real_data):
    wordnet = read_hierarchy(real_data / "wordnet/wordnet.is_a.txt", timl.Spelling())
    classes = (real_data / "wordnet/imagenet1k_wnids.txt").read_text().split()
    for hierarchy in (wordnet, Hierarchy(wordnet.above(classes))):
        assert len(hierarchy.qualifying(classes, (15, 25))) == 23
        assert [len(hierarchy.clusters(classes, sizes)) for sizes in ((15, 25), (10, 25))] == [13, 29]


def test_clusters_are_disjoint_smallest_first_and_count_a_class_once():
    edges = ["Ba", "Bb", "Ab", "Ac", "Cd", "Ce", "DC", "Dd", "Df"]
    assert Hierarchy(map(tuple, edges)).clusters("abcdef", (2, 3)) == {"A": ["b", "c"], "C": ["d", "e"]}


@pytest.mark.parametrize(
    "content", ["a b\n\na 007\n", "parent,child\na,b\na,007\n,a\n", "Groups\r\nCHILD; Parent\r\nb;a\r\n007;a\r\n"]
)
def test_edges_are_read_from_either_layout(content):
    assert edges(content) == [("a", "007"), ("a", "b")]


@pytest.mark.parametrize(
    ("content", "message"), [("a b\nb a\n", "cycle"), ("a,b\nc,d\n", "'parent' and 'child'"), ("a b\nc\n", "two names")]
)
def test_a_wrong_hierarchy_is_named(content, message):
    with pytest.raises(timl.InputError, match=message):
        edges(content)


def test_the_fao_groups_ship_and_fit_labels_in_any_case(tmp_path):
    table = tables.crops(10).replace({"rice": "Rice", "cotton": "kenaf"})
    store = tables.imported(table, tmp_path, hierarchy="fao")
    groups = Hierarchy(store.manifest.hierarchy).groups([], None)
    assert (groups["Rice"], groups["barley"], len(set(groups.values()))) == (("cereals",), ("cereals",), 10)
    assert store.manifest.report.notes == {"have a class that the hierarchy lacks": (table["crop"] == "kenaf").sum()}


def test_letter_case_never_splits_a_group_or_breaks_a_chain():
    for lines in ("cereal,wheat\nCereal,rice", "plant,Cereal\ncereal,rice"):
        with pytest.raises(timl.InputError, match="Spell them alike"):
            edges(f"parent,child\n{lines}\n")
    assert edges("parent,child\nCereal,Maize\nMaize,maize\n") == [("Cereal", "Maize"), ("Maize", "maize")]
