import pytest

import timl_dist as timl
from tests import tables
from tests.tables import SMALL
from timl_dist.tracking.client import connect


def test_versions_link_to_their_run_and_aliases_move(crop_store, classifier):
    result = timl.train(crop_store.location, "run", settings=SMALL, register="crops@champion")
    assert result.registered == timl.train(crop_store.location, "run", register="crops").registered == "models:/crops/1"
    adapted = timl.load("models:/crops@champion").adapt(tables.crops(20), positive="rice")
    assert timl.register(adapted, "crops@champion") == "models:/crops/2"
    for number in (1, 2):
        version = connect().get_model_version("crops", number)
        assert (version.run_id, version.tags["store_fingerprint"]) == (result.run_id, crop_store.manifest.fingerprint)
        assert version.tags["config"] == f"runs:/{result.run_id}/config.yaml"
    assert timl.load("models:/crops@champion").saved.adaptation == adapted.saved.adaptation
    assert timl.register("models:/crops/1", "crops@champion") == "models:/crops/1"
    assert not timl.load("models:/crops@champion").saved.adapted

    assert timl.register(classifier, "trained elsewhere") == "models:/trained elsewhere/1"
    assert connect().get_run(connect().get_model_version("trained elsewhere", 1).run_id).info.status == "FINISHED"


@pytest.mark.parametrize("name", ["", "a/b", "it's", "crops@latest", "crops@v2", "crops@", "a@b@c"])
def test_a_name_that_the_registry_would_refuse_is_refused_before_training(crop_store, name, tmp_path):
    with pytest.raises(timl.InputError, match="cannot be registered"):
        timl.train(crop_store.location, "run", register=name)
    assert not list(tmp_path.iterdir())
