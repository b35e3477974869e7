from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timl_dist as timl
from tests.running import trained
from tests.tables import SMALL
from timl_dist.evaluation.probes import gradient_variance
from timl_dist.training.run import Run


def test_a_run_near_a_held_out_cluster_is_scored_while_it_trains(clustered_store):
    near = {"method": "protonet", "sampler.near_classes": ["FOLD"], "sampler.near_share": 0.1}
    design = {"folds": {"each_cluster": ["2", "5"]}, "variants": {"near": near}, "episodes": 8, "score_every": 3}
    settings = SMALL | {"validation.share": 0, "tasks.hard": 1}
    findings = timl.experiment(design | {"noise_batches": 2}, "out", store=clustered_store.location, settings=settings)
    for target, same_half in (("2", "046"), ("5", "137")):
        (ledger,) = Path("out/jobs").glob(f"near-seed-0-{target}-*/run/ledger.csv")
        assert "".join(name[0] for name in pd.read_csv(ledger)["task"]) == same_half
    learning = pd.read_csv("out/learning.csv")
    assert list(learning["step"]) == [0, 3, 6] * 2
    final = findings.scores.query("not hard").groupby("fold")["value"].mean()
    assert learning.query("step == 6")["accuracy"].tolist() == pytest.approx(final.tolist())
    assert (pd.read_csv("out/runs.csv").filter(like="variance_") > 0).sum(axis=None) == 6
    assert Path("out/plots/learning.svg").is_file()


def test_the_variance_of_independent_episodes_falls_with_their_number(clustered_store):
    def variance(episodes):
        settings = {"method": "protonet", "train.steps": 0, "train.episodes_per_step": episodes, "train.shards": 1}
        out = trained(clustered_store, f"run{episodes}", settings)[0].out
        return gradient_variance(Run(clustered_store.location, out, {}), "random", 150)

    np.testing.assert_allclose(variance(2) / variance(8), 4, rtol=0.3)
