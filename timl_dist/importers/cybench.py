"""Imports one crop and country of CY-Bench: a file for each indicator, joined on `adm_id`."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from timl_dist.data import cells, frames
from timl_dist.data.files import Location
from timl_dist.data.seasons import day_of_year, month_day
from timl_dist.data.spelling import Spelling
from timl_dist.data.store import Store
from timl_dist.data.table_file import InMemory, TableFile
from timl_dist.data.tables import open_tables
from timl_dist.errors import require
from timl_dist.importers.calendar import Calendar
from timl_dist.importers.columns import Columns
from timl_dist.importers.table import import_table

KEY, DATE = "adm_id", "date"
NO_INDICATORS = {KEY, DATE, "crop_name", "country_code", ""}
DAYS_BEFORE_SOWING, STEP_DAYS = 30, 10


def import_cybench(
    source: Location,
    store: Location,
    *,
    calendar: Calendar | None = None,
    spelling: Spelling | None = None,
    overwrite: bool = False,
    scheduler: Any = "threads",
) -> Store:
    """By default the season runs from a month before the median sowing to the median harvest."""
    spelling = spelling or Spelling()
    files = open_tables(source, [KEY], spelling)
    kind = {file.path: PurePath(file.path).name.casefold().partition("_")[0] for file in files}
    yields, calendars = ([file for file in files if kind[file.path] == name] for name in ("yield", "crop"))
    dated, static = (
        [file for file in files if DATE in file.names],
        [file for file in files if kind[file.path] in ("soil", "location")],
    )
    require(len(yields) == 1, f"{source} needs one file named yield_CROP_COUNTRY.csv, but has {len(yields)}.")
    require(dated, f"{source} has no indicator with a column {DATE!r}.")
    calendar = _completed(calendar or Calendar(), [file for file in calendars if "sos" in file.names], spelling)
    year = "harvest_year" if "harvest_year" in yields[0].names else "year"
    table = _read(yields[0], [KEY, year, "yield"]).rename(columns={year: "year"})
    for file in static:
        table = table.merge(
            _read(file, [KEY, *sorted(set(file.names) - NO_INDICATORS)]).drop_duplicates(KEY), "left", KEY
        )
    features = sorted({name for file in static if kind[file.path] == "soil" for name in file.names} - NO_INDICATORS)
    # A yield is one more row of its season, dated on the season's last day.
    last_day = calendar.until or month_day(day_of_year(str(calendar.season), "--season") - 1)
    table[DATE] = cells.text(table["year"]) + last_day.replace("-", "")
    bands = sorted({name for file in dated for name in file.names} - NO_INDICATORS)
    columns = Columns(id=KEY, target="yield", task=KEY, year="year", time=DATE, series=bands, features=features)
    tables = [InMemory(table, yields[0].path, yields[0].first_row), *dated]
    return import_table(
        tables, store, columns, calendar=calendar, spelling=spelling, overwrite=overwrite, scheduler=scheduler
    )


def _read(file: TableFile, names: list[str]) -> pd.DataFrame:
    for name in names:
        require(name in file.names, f"{file.path} has no column {name!r}.")
    frame = frames.select(file.read(names), names)
    return frame.assign(**{KEY: cells.text(frame[KEY])})


def _completed(calendar: Calendar, files: list[TableFile], spelling: Spelling) -> Calendar:
    calendar = replace(calendar, step_days=calendar.step_days or STEP_DAYS)
    if calendar.season:
        return calendar
    require(files, "There is no crop calendar. Say on which day a season starts, such as --season 03-01.")
    with frames.about(files[0].path):
        days = cells.numbers(_read(files[0], [KEY, "sos", "eos"]), spelling, ["sos", "eos"])
        days = days[~np.isnan(days).any(1)]
        require(len(days), "it has no row with both sos and eos.")
    sowing, harvest = np.median((days - days[0] + 182) % 365 - 182, 0) + days[0] - 1  # days may lie around the new year
    first = round(sowing) - min(DAYS_BEFORE_SOWING, 364 - round(harvest - sowing) % 365 - 1)
    return replace(calendar, season=month_day(first), until=calendar.until or month_day(round(harvest)))
