import os
import subprocess
import sys
from pathlib import Path

import pytest

import timl_dist as timl
from tests.tables import SMALL
from timl_dist.tracking.client import connect
from timl_dist.training.events import Checkpointed

SETTINGS = SMALL | {"train.steps": 30, "train.checkpoint_every": 10, "validation.every": 15}


def test_a_run_is_recorded_once_though_it_was_interrupted(crop_store):
    def interrupt(event):
        if event == Checkpointed(10):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        timl.train(crop_store.location, "run", settings=SETTINGS, on_event=interrupt)
    client = connect()
    experiments = [client.get_experiment_by_name("timl").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["KILLED"]

    result = timl.train(crop_store.location, "run")
    (run,) = client.search_runs(experiments)
    assert Path("mlflow.db").exists()
    assert (run.info.run_id, run.info.status) == (result.run_id, "FINISHED")
    assert run.data.params["train.steps"] == "30"
    assert run.data.tags["store_fingerprint"] == crop_store.manifest.fingerprint
    assert [point.step for point in client.get_metric_history(result.run_id, "loss")] == [10, 20, 30]
    assert (
        max(point.value for point in client.get_metric_history(result.run_id, "validation_auc"))
        == result.validation_score
    )
    assert {file.path for file in client.list_artifacts(result.run_id)} == {
        "config.yaml",
        "ledger.csv",
        "model",
        "result.json",
    }
    assert timl.load(f"runs:/{result.run_id}/model").saved.weights_sha256 == result.weights_sha256
    with pytest.raises(timl.InputError, match="cannot fetch"):
        timl.load("runs:/nothing/model")


def test_the_tracking_uri_is_honoured(crop_store, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/elsewhere.db")
    result = timl.train(crop_store.location, "run", settings=SMALL)
    assert connect().get_run(result.run_id).info.status == "FINISHED"
    assert [path.name for path in tmp_path.glob("*.db")] == ["elsewhere.db"]


def test_telemetry_is_off_before_mlflow_is_imported():
    script = (
        "import os, sys, timl_dist.tracking; print('mlflow' in sys.modules, os.environ['MLFLOW_DISABLE_TELEMETRY'])"
    )
    bare = {
        name: value for name, value in os.environ.items() if name not in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK")
    }
    assert subprocess.check_output([sys.executable, "-c", script], env=bare, text=True).split() == ["False", "true"]
