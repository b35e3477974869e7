"""Chooses the steps that a store's series have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from timl_dist.data.cells import is_date, time_order
from timl_dist.data.schema import MAX_STEPS, MAX_VALUES_PER_SAMPLE, Schema, Season
from timl_dist.data.seasons import day_of_year, month_day, step_names
from timl_dist.errors import require

MIN_STEP_DAYS = 5
MIN_SHARE_OF_DATES = 0.2


@dataclass(frozen=True)
class Calendar:
    season: str | None = None
    """The MM-DD on which a season starts. It may run into the next year."""
    step_days: int | None = None
    """By default, the usual gap between a sample's dates."""
    until: str | None = None
    """The last day to keep: MM-DD, or without a season also a date or a step's number."""

    def __post_init__(self) -> None:
        require(self.step_days is None or 1 <= self.step_days <= 365, "--step-days must be from 1 to 365.")
        if self.season is not None:
            day_of_year(self.season, "--season")


def with_steps(schema: Schema, times: Sequence[str], calendar: Calendar, seen: pd.DataFrame | None = None) -> Schema:
    """`times` are all that occur, in order. In a long table, `seen` has the id and the time's position of some rows."""
    seen = pd.DataFrame({"id": 0, "time": range(len(times))}) if seen is None else seen.drop_duplicates()
    if calendar.season or calendar.step_days or not _is_shared(seen, len(times)):
        season = _season(times, calendar, seen)
        update = {"season": season, "times": step_names(season)}
    else:
        update = {"times": _until(times, calendar.until), "is_cut_short": calendar.until is not None}
    schema = schema.model_copy(update=update)
    check_size(schema)
    return schema


def check_size(schema: Schema) -> None:
    steps, width = len(schema.times), schema.inputs.width
    require(steps <= MAX_STEPS, f"it has {steps:,} times, and the limit is {MAX_STEPS:,}.")
    require(
        width <= MAX_VALUES_PER_SAMPLE, f"a sample has {width:,} values, and the limit is {MAX_VALUES_PER_SAMPLE:,}."
    )


def _is_shared(seen: pd.DataFrame, times: int) -> bool:
    """Whether most samples span most of the times, and have a fair share of them."""
    each = seen.groupby("id")["time"].agg(["min", "max", "size"])
    spans_most = (each["max"] - each["min"] + 1).median() > times / 2
    return times == 1 or (spans_most and each["size"].mean() >= MIN_SHARE_OF_DATES * times)


def _season(times: Sequence[str], calendar: Calendar, seen: pd.DataFrame) -> Season:
    if is_date(times[0]):
        dates = pd.to_datetime(list(times), format="ISO8601")
        day, year = np.asarray((dates - dates[0].normalize()).days), np.asarray(dates.year)
    else:
        day, year = np.array(times, float) - 1, np.zeros(len(times))
    seen = seen.assign(day=day[seen["time"]], year=year[seen["time"]]).sort_values(["id", "time"])
    if calendar.season is None and is_date(times[0]) and day[-1] < 365:
        first = times[0][5:10].replace("02-29", "02-28")
        calendar = replace(calendar, season=first, until=calendar.until or times[-1][5:10].replace("02-29", "02-28"))
    require(
        calendar.season or (seen.groupby("id")["year"].nunique() == 1).all(),
        f"its dates run from {times[0]} to {times[-1]}, and samples cross the new year. "
        "Say on which day a season starts, such as --season 09-01.",
    )
    first_day = day_of_year(calendar.season or "01-01", "--season")
    days = (day_of_year(calendar.until, "--until") - first_day) % 365 + 1 if calendar.until else 365
    gaps = seen.groupby("id")["day"].diff()
    usual = int(np.clip(np.nan_to_num(gaps[gaps > 0].median()), MIN_STEP_DAYS, 365))
    return Season(start=month_day(first_day), days=days, step_days=calendar.step_days or usual)


def _until(times: Sequence[str], until: str | None) -> tuple[str, ...]:
    if until is None:
        return tuple(times)
    if not is_date(times[0]):
        require(
            re.fullmatch(r"-?\d+\.?\d*", until), f"its times are numbers, so --until takes one, such as {times[0]}."
        )
    elif not re.fullmatch(r"\d{4}-\d\d-\d\d", until):
        day_of_year(until, "--until")
        until = f"{int(times[0][:4]) + (until < times[0][5:10])}-{until}"
    kept = tuple(time for time in times if time_order(time[:10] if is_date(time) else time) <= time_order(until))
    require(kept, f"--until {until} leaves nothing, since the first time is {times[0]}.")
    return kept
