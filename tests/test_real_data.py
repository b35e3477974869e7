import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import timl_dist as timl
from tests import tables
from tests.running import trained

FULL_SIZE = {"train.episodes_per_step": 32, "train.shards": 1, "train.block": 32, "validation.episodes": 256}


def test_central_asian_fields(real_data, tmp_path):
    table = pd.read_csv(real_data / "cawa/cawa.csv")
    new = table.query("region == 'Khorezm'")
    columns = timl.Columns(id="sample_id", label="label_1", series=["ndvi_doy*"], groups=["region", "year"])
    store = tables.imported(table.drop(new.index), tmp_path, columns)
    result, _ = trained(store, "run", FULL_SIZE | {"model.hidden": [128, 128], "train.steps": 500})
    forgotten = pd.read_csv("run/ledger.csv").dropna(subset="forgotten_at_step")
    assert len(forgotten) == result.forgotten > 0
    assert (forgotten["last_drawn_step"] <= forgotten["forgotten_at_step"]).all()

    model, scores = timl.load("run"), []
    x = new.filter(like="ndvi").interpolate(axis=1, limit_direction="both")
    for crop in new["label_1"].value_counts().loc[lambda count: count >= 30].index:
        y = new["label_1"] == crop
        for seed in range(5):
            support = new.groupby(y).sample(10, random_state=seed).index
            ours = model.adapt(new.loc[support], positive=crop).predict(new.drop(support))["probability"]
            forest = RandomForestClassifier(random_state=0).fit(x.loc[support], y[support])
            scores.append(
                [roc_auc_score(y.drop(support), p) for p in (ours, forest.predict_proba(x.drop(support))[:, 1])]
            )
    assert np.greater(*np.mean(scores, 0))


def test_us_soybean(real_data, tmp_path):
    table = pd.read_csv(real_data / "us_yield/soybean.csv")
    past, present = table.query("year < 2016"), table.query("year == 2016")
    columns = timl.Columns(target="yield_bu_ac", features=["avg*", "Z*"], task="adm_id", groups=["state"], year="year")
    store = tables.imported(past, tmp_path, columns, join=real_data / "us_yield/counties.csv")
    trained(store, "run", FULL_SIZE | {"model.hidden": [64, 64], "train.steps": 200})
    county_mean = present["adm_id"].map(past.groupby("adm_id")["yield_bu_ac"].mean()).fillna(past["yield_bu_ac"].mean())
    ours = timl.load("run").adapt(past).predict(present)["prediction"]
    assert np.less(*(root_mean_squared_error(present["yield_bu_ac"], forecast) for forecast in (ours, county_mean)))


def test_bahia_points_import_as_pandas_pivots_them(real_data):
    source = real_data / "cbers/samples.csv"
    store = timl.import_table(
        source, "store", timl.Columns(id="sample_id", label="label", time="date", series=["NDVI", "EVI"])
    )
    expected = (
        pd.read_csv(source).pivot(index="sample_id", columns="date", values="EVI").loc[store.column("id").astype(int)]
    )
    np.testing.assert_array_equal(tables.all_values(store)[:, 1::2], expected.to_numpy(np.float32))
