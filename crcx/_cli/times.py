"""A column of times, which has one format: reading each cell alone would swap some days and months."""

import re
import warnings
from argparse import ArgumentTypeError
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from crcx._cli.cells import parse
from crcx._cli.table import Table
from crcx._input.arrays import Array
from crcx._support import optional_module

SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
ISO = "ISO8601"  # to pandas
ZONE = r"\d:\d\d.*(?:Z|[+-]\d\d?(?::?\d\d)?)$"
WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+"
TWO_DIGITS = re.compile(r"\d\d?[-/. ]\w+[-/. ]\d\d\b")
AHEAD_OF_THE_CLOCK = timedelta(days=2)  # more than any time zone explains
FIRST_YEAR = 1700  # nanoseconds reach little further back
# By their digits. Only the year's coming first would put such numbers in order.
COMPACT = {
    6: ["%d%m%y", "%m%d%y"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    12: ["%d%m%Y%H%M", "%m%d%Y%H%M"],
    14: ["%d%m%Y%H%M%S", "%m%d%Y%H%M%S"],
}
ASK = "Give the format with --time-format, such as '%d/%m/%y %H:%M', or write times as 2026-01-31T14:05:00."


class Duration(NamedTuple):
    amount: float
    unit: str  # or none, for times that are numbers


def duration(text: str) -> Duration:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([A-Za-z]*)", text.strip())
    if not found or found[2] == "M" or found[2].lower() not in ("", *SECONDS):  # M may mean months
        raise ArgumentTypeError(f"{text!r} is not a duration such as 30min, 12h, 7d or 2w, nor a number")
    return Duration(float(found[1]), found[2].lower())


def time_format(text: str) -> str:
    if not re.search("%[YyG]", text):
        raise ArgumentTypeError(f"{text!r} is not a format with a year, such as %d/%m/%Y")
    return text


class Times(NamedTuple):
    values: Array  # numbers where the cells are, even if they spell dates
    dates: Array | None = None


def _in_utc(cells: Any, form: str | None, errors: str = "coerce") -> Any:
    return optional_module("pandas", "files").to_datetime(cells, format=form, utc=True, errors=errors)


def _formats(cell: str) -> list[str]:
    """Those that pandas infers, with the day first and the month first."""
    plain = re.sub(r"\d\d?(:\d\d[\d:.]* ?)[AP]m", r"9\1AM", cell.title())  # it misses many a clock of 12 hours
    guess = optional_module("pandas.tseries.api", "files").guess_datetime_format
    with warnings.catch_warnings(action="ignore"):  # that this cell cannot have the day first
        found = [guess(plain, dayfirst=day_first) for day_first in (False, True)]
    # May is a short name too, and nobody writes the day between the year and the month.
    both = [own for form in found if form and "%Y" in form for own in (form, form.replace("%B", "%b"))]
    return [form for form in dict.fromkeys(both) if not re.search("%Y.*%d.*%m", form)]


def _by_one_format(table: Table, text: Any, forms: list[str]) -> Any:
    place, fitting = table.only("time"), []
    text = text.where(text.str.contains(r"\d"), "?")  # pandas takes "now" in any format
    for form in forms:
        with suppress(ValueError):
            fitting.append(_in_utc(text, form, "raise"))
    if not fitting:
        row = max(_in_utc(text, form).isna().argmax() for form in forms)
        problem = f" in one format with the rows above, such as {table.text(0, place)!r}" if row else ""
        problem += ", or its year has two digits" if TWO_DIGITS.match(text.iloc[row]) else ""
        table.refuse(row, place, f"{table.text(row, place)[:40]!r} is not a time{problem}. {ASK}")
    for other in fitting[1:]:
        if (differs := other != fitting[0]).any():
            row = differs.argmax()
            table.refuse(row, place, f"{table.text(row, place)!r} may have the day or the month first. {ASK}")
    return fitting[0]


def _written_dates(table: Table, text: Any) -> Any:
    # pandas would take UTC+09:00 as POSIX does, for nine hours behind.
    text = text.str.replace(r" ?(?:UTC|GMT)([+-])", r"\1", regex=True).str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True)
    zoned = text.str.contains(ZONE).to_numpy(bool)
    if zoned.any() and not zoned.all():
        problem = "some times have a zone and others none. Give all one."
        table.refuse(np.argmax(zoned != zoned[0]), table.only("time"), problem)
    text = text.str.replace(WEEKDAY, "", regex=True)
    is_iso = _in_utc(text.iloc[:1], ISO).notna().all()
    return _by_one_format(table, text, [ISO] if is_iso else _formats(text.iloc[0]) or [ISO])


def _compact_dates(table: Table, numbers: Array) -> Any:
    """Numbers such as 20260131 or 31012026 as dates, or None if they are counts."""
    width = 2 * ((len(str(int(np.median(numbers)))) + 1) // 2)  # a sheet drops a leading zero
    if width not in COMPACT:
        return None
    text, forms = optional_module("pandas", "files").Series(numbers).astype(str).str.zfill(width), []
    for form in COMPACT[width]:
        dates = _in_utc(text, form)
        is_recent = dates.dt.year.between(1970, datetime.now(UTC).year + 50)
        if width == 6 and dates.notna().all() and not dates.iloc[np.argsort(numbers)].is_monotonic_increasing:
            table.refuse(0, table.only("time"), f"{text.iloc[0]!r} may be a date whose year has two digits. {ASK}")
        # With the year first, one that is no date does no harm: they are in order as numbers too.
        if width > 6 and is_recent.mean() > 1 / 2 and (dates.notna().all() or not form.startswith("%Y")):
            forms.append(form)
    return _by_one_format(table, text, forms) if forms else None


def _checked(table: Table, dates: Any) -> Array:
    now = datetime.now(UTC)
    if (bad := (dates > now + AHEAD_OF_THE_CLOCK) | ~(dates.dt.year >= FIRST_YEAR)).any():
        row, place = bad.argmax(), table.only("time")
        problem = f"is no time at which a prediction was made: the clock says {now:%Y-%m-%d}. Mend it."
        table.refuse(row, place, f"{table.text(row, place)!r} {problem}")
    return dates.dt.tz_localize(None).dt.as_unit("ns").to_numpy()


def read_times(table: Table, form: str | None) -> Times:
    place = table.only("time")
    cells = table.cells[place]
    if (empty := cells.isna().to_numpy(bool)).any():
        table.refuse(empty.argmax(), place, "the cell is empty. Every row needs the time of its prediction.")
    if optional_module("pandas", "files").api.types.infer_dtype(cells) in ("datetime64", "datetime", "date"):
        dates = _checked(table, _in_utc(cells, None))
        return Times(dates, dates)
    text = cells.astype(str).str.strip()
    if text.str.fullmatch(r"-?[0-9]{1,18}|[0-8][0-9]{18}").all():  # a float would round nanoseconds
        numbers = text.astype("int64").to_numpy()
    elif not form and parse(text.iloc[0], table.mark or ".") is not None:
        numbers = table.numbers("time")[:, 0].astype(float)
        if np.isinf(numbers).any():
            table.refuse(np.isinf(numbers).argmax(), place, "a time must be finite.")
    else:
        dates = _checked(table, _by_one_format(table, text, [form]) if form else _written_dates(table, text))
        return Times(dates, dates)
    if form:
        found = _by_one_format(table, text.str.zfill(len(datetime.now(UTC).strftime(form))), [form])
    else:
        found = None if (numbers % 1).any() else _compact_dates(table, numbers.astype(np.int64))
    return Times(numbers, None if found is None else _checked(table, found))


def old_enough(table: Table, times: Times, wait: Duration | None) -> int:
    """How many rows are not within `wait` of the newest."""
    numbers, dates = times
    if wait is None or not wait.amount:
        return len(numbers)
    if dates is not None:
        if not wait.unit:
            raise ValueError(f"the times are dates, so --wait needs a unit, as in {wait.amount:g}d")
        ages = (dates.max() - dates) / np.timedelta64(1, "s")
        return int(np.count_nonzero(ages >= wait.amount * SECONDS[wait.unit]))
    if wait.unit:
        raise ValueError("the times are numbers, so --wait must be a plain number, in their units")
    latest = (datetime.now(UTC) + AHEAD_OF_THE_CLOCK).timestamp()
    for a_second in (1, 1e3, 1e6, 1e9):  # most lie between 2001 and now as Unix times in this unit, and one is later
        if 1e9 <= np.median(numbers) / a_second <= latest < numbers.max() / a_second:
            table.refuse(numbers.argmax(), table.only("time"), "as a Unix time, this is after the clock's. Mend it.")
    return int(np.count_nonzero(numbers.max() - numbers >= wait.amount))
