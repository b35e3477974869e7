import gc
import os
from pathlib import Path

import pytest
import ray
import torch
from hypothesis import settings

import timl_dist as timl
from tests import tables
from tests.chaos import cluster_of
from tests.running import needed, trained

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(100_000)
os.environ["OMP_NUM_THREADS"] = "1"  # or the commands that tests run would spin for each other's cores
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  Beside other tests, Ray's workers would starve.

DATA = Path(os.environ.get("TIML_DATA", Path(__file__).parents[2] / "shared/data")).resolve()


def pytest_collection_modifyitems(items):
    """The longest files start first, so that the processes end together."""
    longest = [
        "test_docs",
        "test_two_nodes",
        "test_runs",
        "test_manual",
        "test_engines",
        "test_experiment",
        "test_chaos",
    ]
    items.sort(key=lambda item: [*longest, item.path.stem].index(item.path.stem))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def real_data():
    needed(DATA.is_dir(), f"no real data at {DATA}; set TIML_DATA")
    return DATA


@pytest.fixture(scope="session")
def crop_store(tmp_path_factory):
    return tables.imported(tables.crops(), tmp_path_factory.mktemp("crops"))


@pytest.fixture(scope="session")
def yield_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yields")
    tables.counties().to_csv(folder / "counties.csv", index=False)
    past = tables.yields().query("year < 2013").drop(columns=["state", "lat", "lon"])
    return tables.imported(past, folder, tables.YIELD_COLUMNS, join=folder / "counties.csv")


@pytest.fixture(scope="session")
def crop_run(crop_store, tmp_path_factory):
    settings = {"train.steps": 150, "train.shards": 1, "train.lr": 0.01, "augment.shift": 0, "augment.warp": 0}
    return trained(crop_store, tmp_path_factory.mktemp("crop_run"), settings)[0].out


@pytest.fixture(scope="session")
def yield_run(yield_store, tmp_path_factory):
    settings = {"train.steps": 200, "train.shards": 1, "train.episodes_per_step": 16, "train.lr": 0.01}
    return trained(yield_store, tmp_path_factory.mktemp("yield_run"), settings | {"augment.noise": 0})[0].out


@pytest.fixture(scope="session")
def classifier(crop_run):
    return timl.load(crop_run)


@pytest.fixture(scope="session")
def regressor(yield_run):
    return timl.load(yield_run)


@pytest.fixture(scope="session")
def clustered_store(tmp_path_factory):
    return tables.clustered(tmp_path_factory.mktemp("clustered"))


@pytest.fixture(scope="module")
def cluster():
    """One Ray node of two CPUs, which this process has joined."""
    with cluster_of(2) as cluster:
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
        ray.shutdown()
