"""From a table's cells to text, numbers and times. Whatever could be read two ways is refused."""

import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from timl_dist.data.csv_file import Spelling
from timl_dist.errors import InputError, cell, listing, require

MISSING = ["", "-", "--", "na", "n/a", "#n/a", "nan", "<na>", "null", "none"]
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
THOUSANDS_OR_DECIMAL = r"^[+-]?[1-9]\d{0,2},\d{3}$"
COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def text(column: pd.Series) -> pd.Series:
    """Trimmed text. Only an empty cell is missing, so "NA" and "007" stay what they are.

    "3.0" becomes "3", since pandas and spreadsheets write whole numbers either way.
    """
    cells = pc.utf8_trim_whitespace(pc.utf8_normalize(pa.array(column.astype("str")), "NFC"))
    cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")
    return pd.Series(pd.array(pc.if_else(pc.equal(cells, ""), None, cells), "str"), column.index)


def positions(names: Iterable[object], among: Iterable[str]) -> NDArray[np.intp]:
    """Where each name stands, or -1. Failing an exact match, letter case and a code's leading zeros may differ."""
    exact = {name: position for position, name in enumerate(among)}
    if isinstance(names, list) and all(name in exact for name in names):
        return np.array([exact[name] for name in names], np.intp)
    loose = {_loosely(name): position for name, position in exact.items()}
    code, distinct = pd.factorize(names if isinstance(names, pd.Series) else np.array(list(names), object))
    return np.array([*(exact.get(name, loose.get(_loosely(name), -1)) for name in distinct.tolist()), -1], np.intp)[
        code
    ]


def _loosely(name: str) -> str:
    return name.lstrip("0") if name.isdigit() else name.casefold()


def numbers(frame: pd.DataFrame, spelling: Spelling, names: Sequence[str] | None = None) -> NDArray[np.float64]:
    """(rows, columns), with NaN for a missing cell. `names` chooses the columns."""
    headers = frame.columns.tolist()
    place = {name: position for position, name in enumerate(headers)}
    chosen = range(len(headers)) if names is None else [place[name] for name in names]
    values, arrays = np.empty((len(chosen), len(frame))), list(frame._iter_column_arrays())  # no Series for each
    texts = {}
    for row, position in enumerate(chosen):
        if (array := arrays[position]).dtype.kind not in "fiub":
            texts[row] = position
        else:
            values[row] = array if isinstance(array, np.ndarray) else array.to_numpy(np.float64, na_value=np.nan)
    if texts:
        parsed = _parse_numbers(frame.iloc[:, list(texts.values())], spelling)
        values[list(texts)] = parsed.reshape(len(texts), len(frame))
    return values.T


def _parse_numbers(frame: pd.DataFrame, spelling: Spelling) -> NDArray[np.float64]:
    written = pa.array(pd.concat([column.astype("str") for _, column in frame.items()]))

    def refuse(marked: pa.Array, reason: str) -> NoReturn:
        position = pc.index(marked, True).as_py()
        column, row = divmod(position, len(frame))
        content = cell(listing([written[position].as_py()]))
        raise InputError(f"row {frame.index[row]}, column {frame.columns[column]!r}: {content} {reason}")

    if spelling.decimal != ",":
        try:
            return written.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(written)), "\N{MINUS SIGN}", "-")
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    with_point = pc.replace_substring(cells, ",", ".")
    if pc.any(bad := pc.invert(pc.match_substring_regex(with_point, NUMBER))).as_py():
        refuse(bad, "is not a number. Leave a missing value empty, and write no units or thousands separators.")
    commas, points = pc.match_substring(cells, ","), pc.match_substring(cells, ".")
    if spelling.decimal == ",":
        if pc.any(points).as_py():
            refuse(points, "has a point, but the decimal mark is a comma. Write no thousands separators.")
    elif pc.any(commas).as_py():
        if spelling.decimal == "." or pc.any(points).as_py():
            refuse(commas, "has a comma, but the decimal mark is a point. Write no thousands separators.")
        if pc.all(pc.match_substring_regex(cells.filter(commas), THOUSANDS_OR_DECIMAL)).as_py():
            refuse(commas, "could be a decimal or a thousand. Pass --decimal , or write no thousands separators.")
    return with_point.cast(pa.float64()).to_numpy(zero_copy_only=False)


def times(written: Sequence[str], spelling: Spelling) -> list[str]:
    """Each time in one spelling: a plain number, or an ISO date."""
    if not spelling.date_format and not all(COMPACT_DATE.fullmatch(time) for time in written):
        parsed = pd.to_numeric(pd.Series(written, dtype="str").str.replace(",", "."), errors="coerce")
        if np.isfinite(parsed).all():
            return [f"{time:.15g}" for time in parsed]
    formats = [spelling.date_format] if spelling.date_format else _date_formats(written)
    parsed_by_format = [pd.to_datetime(written, format=form, errors="coerce", utc=True) for form in formats]
    readings = {tuple(dates.strftime("%Y-%m-%dT%H:%M:%S")) for dates in parsed_by_format if dates.notna().all()}
    if not readings:
        odd = min((np.array(written)[dates.isna()] for dates in parsed_by_format), key=len)
        raise InputError(
            f"the times {cell(listing(odd, 3), 'of some rows')} are not numbers, nor dates spelled like the others. "
            "If all are spelled alike, give the spelling, such as --date-format %d/%m/%y."
        )
    require(
        len(readings) == 1,
        f"dates such as {cell(listing(written, 2), 'these')} could have the day or the month first. "
        "Say which, with --date-format %d/%m/%Y or %m/%d/%Y.",
    )
    return [date.removesuffix("T00:00:00") for date in readings.pop()]


def _date_formats(written: Sequence[str]) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date cannot have the order asked for
        guesses = {guess_datetime_format(time, dayfirst) for time in written[:50] for dayfirst in (False, True)}
    return ["ISO8601", *sorted(form for form in guesses if form and not re.match(r"%Y.?%d", form))]


def time_order(time: str) -> tuple[float, str]:
    """The sort key of a result of `times`."""
    return (0.0, time) if re.match(r"\d{4}-", time) else (float(time), "")


def check_case(labels: Iterable[str], column: str) -> None:
    """Refuses labels that differ only in letter case, which would quietly split one class in two."""
    first: dict[str, str] = {}
    for label in labels:
        other = first.setdefault(label.casefold(), label)
        require(
            other == label,
            f"column {column!r} has {cell(f'both {other!r} and {label!r}', 'names that differ only in letter case')}. "
            "Spell them alike, or rename one if they differ.",
        )
