"""Puts times on a model's steps: by exact match, or on a calendar that repeats every year."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from timl_dist.data.cells import is_date, time_order
from timl_dist.data.schema import Schema, Season
from timl_dist.errors import InputError, cell, listing, require

OUTSIDE = -1
COMMON_YEAR = 2001
MIN_SHARE_OF_FULLEST_SEASON = 0.25
"""With fewer dates than that, a season is only a few stray ones."""
MIN_SHARE_COVERED = 0.75
Steps = NDArray[np.intp]


class Placed(NamedTuple):
    step: Steps
    """`OUTSIDE` for a time after the season's end."""
    season: Steps
    """The year in which the season ends, or 0 where times have no year."""


def day_of_year(month_day: str, flag: str) -> int:
    """From 0, in a year that is not a leap year."""
    date = pd.to_datetime(f"{COMMON_YEAR}-{month_day}", format="%Y-%m-%d", errors="coerce")
    require(
        re.fullmatch(r"\d\d-\d\d", month_day) and pd.notna(date),
        f"{flag} takes MM-DD, such as 09-01, not {month_day!r}.",
    )
    return int(date.day_of_year) - 1


def month_day(day: int) -> str:
    return str((pd.Timestamp(COMMON_YEAR, 1, 1) + pd.Timedelta(days=day % 365)).strftime("%m-%d"))


def step_names(season: Season) -> tuple[str, ...]:
    first = day_of_year(season.start, "--season")
    return tuple(month_day(first + day) for day in range(0, season.days, season.step_days))


def in_season(times: Sequence[str], season: Season) -> Placed:
    """`times` are ISO dates, or days of the year."""
    first = day_of_year(season.start, "--season")
    if len(times) and is_date(times[0]):
        dates = pd.to_datetime(list(times), format="ISO8601")
        # 29 February counts as the 28th, so that a date has the same step in every year.
        day = np.asarray(dates.day_of_year - 1 - (dates.is_leap_year & (dates.day_of_year > 59)), np.intp)
        year = np.asarray(dates.year, np.intp) - (day < first) + (first + season.days > 365)
    else:
        numbers = np.array(times, float)
        require(((numbers >= 1) & (numbers < 367)).all(), "a season needs dates, or days of the year from 1 to 366.")
        day, year = numbers.astype(np.intp).clip(max=365) - 1, np.zeros(len(times), np.intp)
    offset = (day - first) % 365
    return Placed(np.where(offset < season.days, offset // season.step_days, OUTSIDE), year)


def place_times(times: Sequence[str], schema: Schema) -> Placed:
    """`times` are as `cells.times` spells them. Without a season, they must be the schema's or come after its cut."""
    if schema.season:
        return in_season(times, schema.season)
    step, last = pd.Index(schema.times).get_indexer(times), schema.times[-1]
    strange = [time for time, at in zip(times, step, strict=True) if at < 0]
    if schema.is_cut_short and (step >= 0).any():
        strange = [time for time in strange if is_date(time) != is_date(last) or time_order(time) < time_order(last)]
    if strange:
        raise InputError(
            f"the times {cell(listing(strange, 3), 'of some rows')} are not among the model's "
            f"{len(schema.times)} dates, which run from {schema.times[0]} to {last}. "
            "A model takes other dates and years if its store was imported with --season."
        )
    return Placed(step, np.zeros(len(times), np.intp))


def one_season(times: Sequence[str], schema: Schema, year: int | None = None) -> Steps:
    """The step of each of a stack's times, which must cover the schema's season. `year` picks one of several."""
    if not schema.season and is_date(times[0]) and not is_date(schema.times[0]):  # its times may be days of the year
        days = list(map(str, pd.to_datetime(list(times), format="ISO8601").day_of_year))
        times = days if days[: len(schema.times)] == list(schema.times) and len(set(days)) == len(days) else times
    step, season = place_times(times, schema)
    if not schema.season:
        absent = [time for time in schema.times if time not in times]
        require(not absent, f"it lacks the model's dates {listing(absent, 3)}.")
        return step
    counts = pd.Series(season[step != OUTSIDE]).value_counts()
    full = sorted(counts.index[counts >= MIN_SHARE_OF_FULLEST_SEASON * counts.max()])
    require(year is not None or len(full) < 2, f"it spans the seasons that end in {listing(full)}. Give one at a time.")
    step = np.where(season == (counts.index[:1].max() if year is None else year), step, OUTSIDE)
    covered, steps = step[step != OUTSIDE], len(schema.times)
    require(
        year is not None or (len(covered) and np.ptp(covered) + 1 >= MIN_SHARE_COVERED * steps),
        f"its dates cover under {MIN_SHARE_COVERED:.0%} of the season, which runs from {schema.times[0]} to "
        f"{schema.times[-1]}. For part of a season, import and train with --until.",
    )
    return step


def on_steps(series: NDArray[np.float32], step: Steps, steps: int) -> NDArray[np.float32]:
    """(rows, times, bands) -> (rows, steps, bands): the mean of the values in each step."""
    if np.array_equal(step, np.arange(steps)):
        return series
    means = np.empty((len(series), steps, series.shape[2]), np.float32)
    with np.errstate(invalid="ignore"):
        for number in range(steps):
            part = series[:, step == number]
            means[:, number] = np.nansum(part, 1, np.float64) / (~np.isnan(part)).sum(1)
    return means
