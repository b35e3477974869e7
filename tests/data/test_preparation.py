import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests import tables
from timl_dist.data.preparation import Preparation, fill_gaps


@given(arrays(np.float32, array_shapes(min_dims=3, max_dims=3), elements=st.floats(-9, 9, width=32) | st.just(np.nan)))
def test_gaps_are_filled_as_pandas_does(series):
    expected = [pd.DataFrame(row).interpolate(limit_direction="both") for row in series]
    np.testing.assert_allclose(fill_gaps(series), expected, atol=1e-5)


def test_statistics_are_those_of_the_given_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("timl_dist.importers.writer.CHUNK_BYTES", 4000)
    store, rows = tables.imported(tables.crops(60), tmp_path), np.arange(70, 200, 3)
    by_band, preparation = store.read(rows).reshape(-1, 2).astype(float), Preparation.fit(store, rows)
    for name, oracle in (("mean", np.nanmean), ("spread", np.nanstd), ("low", np.nanmin), ("high", np.nanmax)):
        np.testing.assert_allclose(getattr(preparation, name), oracle(by_band, 0))


def test_a_constant_feature_stays_zero_and_the_trend_is_found(yield_store):
    preparation = Preparation.fit(yield_store, np.arange(len(yield_store)))
    assert preparation(np.array([[100, 7]], np.float32))[0, 1] == 0
    assert preparation.target.slope == pytest.approx(0.5, abs=0.1)
