import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct

from timl_dist.evaluation.gaussian_process import Kernel, Places, posterior_mean, tuned_kernel


class OnHiddenLayer(DotProduct):
    def __call__(self, x, y=None, eval_gradient=False):
        return super().__call__(x[:, 4:], None if y is None else y[:, 4:])


def test_it_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 7)) * [80, 80, 80, 3, 1, 1, 1], rng.normal(size=40)
    oracle = RBF([100, 100, 100, 2, 1e12, 1e12, 1e12]) + 0.2 * OnHiddenLayer(1e-12)
    expected = GaussianProcessRegressor(oracle, alpha=0.3, optimizer=None).fit(x[:40], y).predict(x[40:])
    known, new = (Places(part[:, 4:], part[:, :4]) for part in (x[:40], x[40:]))
    np.testing.assert_allclose(posterior_mean(Kernel(100, 2, 0.2, 0.3), known, y, new), expected, atol=1e-9)


def test_tuning_finds_a_lasting_local_effect():
    rng = np.random.default_rng(0)
    km, year = np.tile(np.arange(40) * 100.0, 8), np.arange(8.0).repeat(40)
    places = Places(np.zeros((320, 1)), np.column_stack([km, 0 * km, 0 * km, year]))
    kernel = tuned_kernel(places, np.tile(rng.normal(size=40), 8) + rng.normal(0, 0.3, 320), year == 7, rng)
    assert (kernel.km, kernel.years) == (50, 20)
