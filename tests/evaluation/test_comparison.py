import numpy as np
import pandas as pd
import pytest
from scipy import stats

from timl_dist.evaluation.comparison import Comparison
from timl_dist.training.config import Config
from timl_dist.training.methods import PRESETS

TASKS = np.random.default_rng(0).uniform(0.6, 0.9, 12)


def compared(metric="auc", **gains):
    rng, tables = np.random.default_rng(1), []
    for method, gain in gains.items():
        values = TASKS.repeat(3) + gain + rng.normal(0, 0.005, 36)
        tables.append(
            pd.DataFrame(
                {
                    "method": method.replace("_", "-"),
                    "fold": np.arange(36) // 3,
                    "draw": np.arange(36) % 3,
                    "value": values,
                }
            )
        )
    scores = pd.concat(tables).assign(seed=0, task="t", shots=10, hard=False, metric=metric)
    configs = {
        name: Config.of({"method": name, "metadata.fields": ["class"]} | PRESETS[name]) if name in PRESETS else None
        for name in scores["method"].unique()
    }
    return Comparison(scores, configs)


def test_the_interval_is_that_of_a_paired_t_test_over_tasks():
    comparison = compared(timl=0.01, forest=0)
    means = comparison.scores.pivot_table("value", "fold", "method")
    expected = stats.ttest_rel(means["forest"], means["timl"]).confidence_interval()
    assert tuple(comparison.summary(10).loc[1, ["low", "high"]]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("metric", "finding"), [("auc", "helped"), ("rmse", "hurt")])
def test_the_verdict_is_against_the_best_control(metric, finding):
    meta, metadata = compared(metric, timl=0.05, maml=0.2, no_metadata=0.05, forest=0.02, scratch=0).verdicts()
    assert meta.startswith(f"Meta-learning {finding}")
    assert f"and {'forest' if metric == 'auc' else 'scratch'} has" in meta
    assert metadata.startswith("Metadata made no clear difference")
    assert "and no-metadata has" in metadata


def test_no_verdict_without_a_control():
    assert all("not tested" in verdict for verdict in compared(timl=0).verdicts())
