import numpy as np
import pytest

import timl_dist as timl
from tests.running import trained


@pytest.mark.parametrize(("backbone", "steps"), [("yield-lstm", 100), ("yield-cnn", 25)])
def test_the_yield_networks_learn_from_histograms(backbone, steps):
    """The yield is where the histograms peak."""
    rng = np.random.default_rng(0)
    peak, task, year = rng.uniform(0, 3, 200), np.arange(200) // 10, 2000 + np.arange(200) % 10
    x = np.broadcast_to(np.exp(-((np.arange(4) - peak[:, None]) ** 2))[:, None, None], (200, 4, 2, 4))
    data = timl.Arrays(x, 40 + 5 * peak, {"task": task, "year": year, "lat": task / 10, "lon": task / 10})
    settings = {"model.backbone": backbone, "model.hidden": [64], "train.steps": steps, "validation.share": 0}
    settings |= {"train.episodes_per_step": 2, "train.shards": 1, "learner.adapt_steps": 1, "tasks.shots": 4}
    trained(timl.import_arrays(data, "store"), "run", settings)
    forecast = timl.load("run").predict(data)["prediction"]
    assert np.std(forecast - data.y) < 0.6 * np.std(data.y)
