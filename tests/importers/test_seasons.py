from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import timl_dist as timl
from tests import tables
from tests.importers.test_table import LONG, LONG_COLUMNS, WIDE
from tests.running import trained
from tests.tables import CROP_COLUMNS, all_values

COLUMNS = timl.Columns(id="field", label="crop", time="date", series=["ndvi"])


def irregular(first_day, fields=30, seed=0):
    rng = np.random.default_rng(seed)
    days = np.concatenate([rng.choice(300, 25, replace=False) for _ in range(fields)])
    table = pd.DataFrame(
        {"field": np.arange(fields).repeat(25), "crop": "a", "day": days, "ndvi": rng.random(len(days))}
    )
    return table.assign(date=pd.Timestamp(first_day) + pd.to_timedelta(days, "D"))


def test_irregular_dates_across_the_new_year_are_averaged_as_pandas_does():
    table = pd.concat(
        [irregular(f"{year}-09-01", seed=year).assign(year=year + 1, crop=str(year)) for year in (2020, 2021)]
    )
    store = timl.import_table(table, "store", COLUMNS, calendar=timl.Calendar("09-01", 30, "04-28"))
    kept = table.assign(id=table["field"].astype(str) + " " + table["year"].astype(str), step=table["day"] // 30).query(
        "step < 8"
    )
    expected = kept.pivot_table("ndvi", "id", "step").loc[store.ids]
    assert (len(store), store.schema.times[:2]) == (60, ("09-01", "10-01"))
    np.testing.assert_allclose(all_values(store), expected, rtol=1e-6)


def test_irregular_dates_of_one_season_need_no_flag():
    store = timl.import_table(irregular("2020-09-01"), "store", COLUMNS)
    assert (len(store), store.schema.season.start, store.schema.season.days) == (30, "09-01", 300)


def test_a_stray_date_makes_no_second_sample():
    table = irregular("2020-09-01")
    table.loc[0, "date"] = pd.Timestamp("2021-09-03")
    store = timl.import_table(table, "store", COLUMNS, calendar=timl.Calendar("09-01"))
    assert (len(store), store.manifest.report.left_out) == (30, {"only a few dates of this season": 1})


DATED = WIDE.rename(
    columns={f"{b}_t{n + 1}": f"{b}_{d}" for b in ("ndvi", "evi") for n, d in enumerate(sorted(set(LONG["date"])))}
)


@pytest.mark.parametrize(
    ("table", "columns", "until"),
    [(WIDE, CROP_COLUMNS, "3"), (DATED, CROP_COLUMNS, "01-10"), (LONG, LONG_COLUMNS, "2021-01-07")],
)
def test_until_cuts_the_season_short(table, columns, until):
    cut = timl.import_table(table, "cut", columns, calendar=timl.Calendar(until=until))
    np.testing.assert_array_equal(all_values(cut), all_values(timl.import_table(WIDE, "whole", CROP_COLUMNS))[:, :6])


def test_a_wide_and_a_long_table_agree_on_a_season():
    calendar = timl.Calendar("12-01", 40, "03-15")
    wide, long = (
        timl.import_table(t, n, c, calendar=calendar)
        for n, t, c in (("w", DATED, CROP_COLUMNS), ("l", LONG, LONG_COLUMNS))
    )
    np.testing.assert_allclose(all_values(wide), all_values(long), rtol=1e-6)


def test_a_model_with_a_season_takes_other_years_and_ignores_later_dates():
    long = tables.long_form(tables.crops(100))
    store = timl.import_table(
        long, "store", replace(LONG_COLUMNS, groups=()), calendar=timl.Calendar("12-01", 16, "02-20")
    )
    trained(store, "run")
    model = timl.load("run").adapt(LONG, positive="rice")
    dates = pd.to_datetime(LONG["date"])
    later = LONG.assign(date=dates + pd.DateOffset(years=2, days=3), ndvi=LONG["ndvi"].mask(dates > "2021-02-20", 0.9))
    both = model.predict(pd.concat([LONG.assign(date=dates), later]))
    assert list(both["season"]) == [2021] * 40 + [2023] * 40
    np.testing.assert_allclose(both["probability"][40:], both["probability"][:40], rtol=1e-5, atol=1e-6)
