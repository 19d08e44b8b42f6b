"""A log of predictions whose labels come late, taken in order of prediction and in whole periods.

The order in which labels come often depends on the losses, and a monitor that followed it would raise false alarms.
"""

import hashlib
import re
import warnings
from argparse import ArgumentTypeError
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crcx._cli.cells import as_code, as_text, parse
from crcx._cli.inputs import Inputs
from crcx._cli.table import Table
from crcx._input.arrays import Array
from crcx._input.keys import encode
from crcx._results.report import Report
from crcx._results.results import Result
from crcx._results.saving import Form, Record
from crcx._support import optional_module

SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
ZONE = r"\d:\d\d.*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
DAY_AND_MONTH = r"^(\d\d?)([-/.])(\d\d?)[-/.]"
HAS_YEAR = r"^[^:]*\d{4}| \d{4}$|^\d\d?[-/. ]\w+[-/. ]\d\d"
AS_ISO = "Write times as 2026-01-31 or 2026-01-31T14:05:00, or all as numbers."
VALUES, NAMES = ("scores", "label", "ratios"), ("predicted", "sample", "item", "by", "clusters")  # in the digest


class Duration(NamedTuple):
    amount: float
    unit: str  # or none, for times that are numbers


def duration(text: str) -> Duration:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([A-Za-z]*)", text.strip())
    if not found or found[2] == "M" or found[2].lower() not in ("", *SECONDS):  # M may mean months
        raise ArgumentTypeError(f"{text!r} is not a duration such as 30min, 12h, 7d or 2w, nor a number")
    return Duration(float(found[1]), found[2].lower())


class Position(NamedTuple):
    """How far a monitor has come through its log."""

    seed: int
    rows: int = 0
    time: str = ""  # the last that was counted, as the log spelled it
    digest: str = ""  # of those rows, in any order


POSITION = Form(Position, seed=int, rows=int, time=str, digest=str)


def _is_day_first(table: Table, place: int, text: Any) -> bool:
    """Of dates such as 03/04/2026, as the whole column shows."""
    parts = text.str.extract(DAY_AND_MONTH)
    first, second = (parts[column].astype(float).to_numpy() for column in (0, 2))
    day_first, month_first = (first > 12) | (parts[1] == ".").to_numpy(bool, na_value=False), second > 12
    unclear = month_first if day_first.any() else (np.abs(first - second) > 0) & ~month_first.any()
    if unclear.any():
        problem = f"{text.iloc[unclear.argmax()]!r} may have the day or the month first. {AS_ISO}"
        table.refuse(unclear.argmax(), place, problem)
    return bool(day_first.any())


def _dates(table: Table, place: int, text: Any) -> Any:
    to_datetime = partial(optional_module("pandas", "files").to_datetime, utc=True, errors="coerce")
    zoned = text.str.contains(ZONE).to_numpy(bool)
    if zoned.any() and not zoned.all():
        table.refuse(np.argmax(zoned != zoned[0]), place, "some times have a zone and others none. Give all one.")
    dated = text.str.replace(" UTC", "Z").where(text.str.contains(HAS_YEAR))  # pandas would fill in today's
    dates = to_datetime(dated, format="ISO8601") if text.str.match(r"\d{4}").all() else None
    if dates is None or dates.isna().any():  # far slower
        dates = to_datetime(dated, format="mixed", dayfirst=_is_day_first(table, place, text))
    if (bad := dates.isna().to_numpy()).any():
        table.refuse(bad.argmax(), place, f"{text.iloc[bad.argmax()][:40]!r} is not a time. {AS_ISO}")
    return dates


def _in_utc(dates: Any) -> Array:
    dates = optional_module("pandas", "files").to_datetime(dates, utc=True)
    return dates.dt.tz_localize(None).dt.as_unit("ns").to_numpy()


def _times(table: Table) -> Array:
    """Numbers, or datetime64."""
    place = table.only("time")
    cells = table.cells[place]
    if cells.dtype.kind == "M" and cells.notna().all():
        return _in_utc(cells)
    text = cells.astype(str).str.strip()
    if (empty := (cells.isna() | (text == "")).to_numpy(bool)).any():
        table.refuse(empty.argmax(), place, "the cell is empty. Every row needs the time of its prediction.")
    if text.str.fullmatch(r"-?[0-9]{1,18}|[0-8][0-9]{18}").all():  # a float would round nanoseconds
        return text.astype("int64").to_numpy()
    if parse(text.iloc[0], table.mark or ".") is not None:
        numbers = table.numbers("time")[:, 0].astype(float)
        if np.isinf(numbers).any():
            table.refuse(np.isinf(numbers).argmax(), place, "a time must be finite.")
        return numbers
    return _in_utc(_dates(table, place, text))


def _compact_dates(times: Array) -> Array | None:
    """Numbers such as 20260131 as dates, if all are such."""
    if times.dtype.kind != "i" or not 19_700_101 <= times.min() <= times.max() <= 22_000_101:
        return None
    pandas = optional_module("pandas", "files")
    dates = pandas.to_datetime(times, format="%Y%m%d", errors="coerce")
    return None if dates.isna().any() else dates.to_numpy()


def _mixed(words: Array) -> Array:
    """SplitMix64's last step. A library's hash of an array may change between releases, and a state must not."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)


def _word(label: Any) -> int:
    return int.from_bytes(hashlib.blake2b(as_code(label).encode(errors="replace"), digest_size=8).digest())


def _words(values: Array) -> Array:
    """Floats count to 32 bits, since exporting a log again may move their last digits."""
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return (values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)  # -0 + 0 is 0
    codes, labels = optional_module("pandas", "files").factorize(values, use_na_sentinel=False)
    return np.array(list(map(_word, labels.tolist())), np.uint64)[codes]


def _hashes(column: Array, are_names: bool = True) -> Array:
    """One for each row. Unless they are names, whole numbers count as the floats that a gap would make of them."""
    if column.dtype == object and isinstance(column.flat[0], (list, np.ndarray)):
        rows = list(map(np.ravel, column))
        values, sizes = np.concatenate(rows), np.array(list(map(len, rows)))
    else:
        values, sizes = column.ravel(), np.full(len(column), column.size // len(column))
    if values.dtype.kind in "fiub":
        values = values.astype(object if are_names else float)
    ends = np.cumsum(sizes)
    places = np.arange(1, len(values) + 1) - np.repeat(ends - sizes, sizes)
    sums = np.cumsum(np.append(np.uint64(0), _mixed(_words(values) + _mixed(places.astype(np.uint64)))))
    return sums[ends] - sums[ends - sizes]


def _digest(hashes: Array) -> str:
    return f"{hashes.sum():016x}"


class Log:
    """Its first `ready` rows in `order` can be counted."""

    def __init__(self, inputs: Inputs, result: Result[Any], wait: Duration | None, path: str) -> None:
        self.inputs, self.wait = inputs, wait
        self.table = self._table_of_times(path)
        self.times = _times(self.table)
        for flag, array in inputs.arrays.items():
            if array.shape[:1] != self.times.shape:
                raise ValueError(f"--{flag} has the shape {array.shape}, but --time has {len(self.times):,} rows")
        self._refuse_spans()
        self.order = np.argsort(self.times, kind="stable")
        unlabelled = self.order[inputs.unlabelled()[self.order]]
        self.first_unlabelled = unlabelled.item(0) if len(unlabelled) else None
        self.labelled = len(self.times)
        if self.first_unlabelled is not None:
            self.labelled = int(np.count_nonzero(self.times < self.times[self.first_unlabelled]))
        self.ready = min(self.labelled, self._old_enough())

    def _table_of_times(self, path: str) -> Table:
        if self.inputs.table and "time" in self.inputs.table.places:
            return self.inputs.table
        times = self.inputs.arrays["time"]
        if times.ndim != 1 or not len(times):
            raise ValueError(f"--time must name an array with one time for each row, not one of shape {times.shape}")
        return Table(path, ["time"], optional_module("pandas", "files").DataFrame({0: np.array(times)}), {"time": [0]})

    def time_of(self, row: int) -> str:
        return as_text(self.table.cells[self.table.only("time")].iloc[row]).strip()

    def _refuse_spans(self) -> None:
        for flag, noun in (("sample", "sample"), ("clusters", "cluster")):
            if (column := self.inputs.column(flag)) is None:
                continue
            names, codes = encode(column, flag, len(self.times))
            firsts = np.unique(codes, return_index=True)[1][codes]
            if (differs := self.times != self.times[firsts]).any():
                row = int(differs.argmax())
                raise ValueError(
                    f"{self.table.where(row)}: the {noun} {names[codes[row]]!r} spans several times, "
                    f"{self.time_of(firsts[row])} and {self.time_of(row)}. A {noun} enters once, so give all its rows "
                    "one time."
                )

    def _old_enough(self) -> int:
        if self.wait is None or not self.wait.amount:
            return len(self.times)
        amount, unit = self.wait
        dates = self.times if self.times.dtype.kind == "M" else _compact_dates(self.times)
        if dates is None:
            if unit:
                raise ValueError("the times are numbers, so --wait must be a plain number, in their units")
            return int(np.count_nonzero(self.times.max() - self.times >= amount))
        if not unit:
            raise ValueError(f"the times are dates, so --wait needs a unit, as in {amount:g}d")
        return int(np.count_nonzero((dates.max() - dates) / np.timedelta64(1, "s") >= amount * SECONDS[unit]))

    def _row_hashes(self, part: Inputs, rows: Array) -> Array:
        hashes = _mixed(_words(self.times[rows].astype(float)))
        for flag in (*VALUES, *NAMES):
            if (column := part.column(flag)) is not None:
                are_names = flag in NAMES or (flag == "label" and part.on_classes)
                hashes = _mixed(hashes + _hashes(column, are_names))
        return hashes

    def advance(self, position: Position) -> tuple[Array, Position]:
        """The rows that have been counted or can be, in the order in which they count; and the position after them."""
        counted = position.rows
        if counted > len(self.times):
            raise Changed(f"it has only {len(self.times):,} rows")
        if counted > self.labelled and self.first_unlabelled is not None:
            raise Changed(f"row {self.table.cells.index[self.first_unlabelled]} has no label")
        if not (stop := max(counted, self.ready)):
            return self.order[:0], position
        rows = self.order[:stop]
        part = self.inputs.some(rows)
        hashes = self._row_hashes(part, rows)
        if counted:
            extra = np.count_nonzero(self.times <= self.times[rows[counted - 1]]) - counted
            if extra or _digest(hashes[:counted]) != position.digest:
                raise Changed("rows were added, removed or changed, or other columns are named")
        if stop == counted:
            return rows, position
        shuffled = np.lexsort([*_shuffle_keys(part, hashes, position.seed), self.times[rows]])
        return rows[shuffled], Position(position.seed, stop, self.time_of(rows[-1]), _digest(hashes))

    def summary(self, before: Position, after: Position) -> tuple[Record, Report]:
        """For --json, and for print."""
        total, waiting = len(self.times), len(self.times) - after.rows
        held, why = None, ""
        if waiting and self.first_unlabelled is not None and self.labelled <= after.rows:
            held = {
                "row": int(self.table.cells.index[self.first_unlabelled]),
                "time": self.time_of(self.first_unlabelled),
            }
            why = f"Row {held['row']}, of {held['time']}, has no label yet."
        elif waiting:
            why = f"They are within --wait of the newest time, {self.time_of(self.order[-1])}."
        if 2 * waiting > total:  # no CalibrationWarning, which under --strict would stop the watching too
            most = f"Most of the log is waiting, and is not watched: {waiting:,} of {total:,} rows."
            warnings.warn(f"{most} {why}", stacklevel=1)
        added = after.rows - before.rows
        so_far = f"{after.rows:,} in all, up to {after.time}" if after.rows else "none so far"
        entries = [("Counted", f"{added:,} new rows; {so_far}."), ("Waiting", f"{waiting:,} rows. {why}".strip())]
        facts = {"new_rows": added, "last_time": after.time or None, "waiting": waiting, "held_up_by": held}
        return facts, Report("Log", entries)


class Changed(ValueError):
    """The rows that were counted are no longer the log's first."""


def _shuffle_keys(part: Inputs, hashes: Array, seed: int) -> list[Array]:
    """The least significant first. They depend neither on the log's order nor on where its runs stopped."""
    salt = np.uint64(seed % 2**64)
    samples, clusters = part.column("sample"), part.column("clusters")
    if samples is None:
        # Equal rows must fall apart, or their losses would come in a run. So each has its number among its equals.
        order = np.argsort(hashes)
        repeats = np.empty(len(hashes), np.uint64)
        repeats[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
        keys = [_mixed(_mixed(hashes ^ salt) + repeats)]
    else:
        keys = [_mixed(_hashes(samples) ^ salt)]
    return keys if clusters is None else [*keys, _mixed(_hashes(clusters) ^ salt)]
