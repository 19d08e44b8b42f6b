"""A log of predictions whose labels come late, taken in order of prediction and in whole periods.

The order in which labels come often depends on the losses, and a monitor that followed it would raise false alarms.
"""

import warnings
from argparse import Namespace
from typing import NamedTuple

import numpy as np

from crcx._cli.digests import digest, row_hashes, shuffle_keys
from crcx._cli.inputs import Inputs
from crcx._cli.table import Table
from crcx._cli.times import old_enough, read_times
from crcx._input.arrays import Array
from crcx._input.keys import encode
from crcx._results.report import Report
from crcx._results.saving import Form, Record
from crcx._support import optional_module


class Position(NamedTuple):
    """How far a monitor has come through its log."""

    seed: int
    rows: int = 0
    time: str = ""  # the last that was counted, as the log spelled it
    digest: str = ""  # of those rows, in any order


POSITION = Form(Position, seed=int, rows=int, time=str, digest=str)


class Log:
    """In `order`, its first `labelled` rows come before any time with an empty label, and `old` are past the wait."""

    def __init__(self, inputs: Inputs, arguments: Namespace) -> None:
        self.inputs = inputs
        self.table = self._table_of_times(arguments.file)
        self.values, dates = times = read_times(self.table, arguments.time_format)
        self.times = self.values if dates is None else dates
        self.old = old_enough(self.table, times, arguments.wait)
        self.unlabelled = inputs.unlabelled()
        self.empty = self._empty_as_a_whole()
        self.order = np.argsort(self.times, kind="stable")
        self.first_unlabelled = next(iter(self.order[self.unlabelled[self.order]]), None)
        self.labelled = len(self.times)
        if self.first_unlabelled is not None:
            self.labelled = int(np.count_nonzero(self.times < self.times[self.first_unlabelled]))

    def _table_of_times(self, path: str) -> Table:
        rows = self.inputs.count()
        if self.inputs.table and "time" in self.inputs.table.places:
            return self.inputs.table
        times = self.inputs.arrays["time"]
        if times.ndim != 1 or not rows:
            raise ValueError(f"--time must name an array with one time for each row, not one of shape {times.shape}")
        return Table(path, ["time"], optional_module("pandas", "files").DataFrame({0: np.array(times)}), {"time": [0]})

    def time_of(self, row: int) -> str:
        return self.table.text(row, self.table.only("time"))

    def _empty_as_a_whole(self) -> Array:
        """Whether each row's sample or cluster has an empty label. Each must have one time."""
        empty = self.unlabelled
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
            empty = np.isin(codes, codes[empty])
        return empty

    def advance(self, position: Position) -> tuple[Array, Position]:
        """The rows that have been counted or can be, in the order in which they count; and the position after them."""
        counted = position.rows
        if counted > len(self.times):
            raise Changed(f"it has only {len(self.times):,} rows")
        if counted > self.labelled and self.first_unlabelled is not None:
            raise Changed(f"row {self.table.cells.index[self.first_unlabelled]} has no label")
        if not (stop := max(counted, min(self.labelled, self.old))):
            return self.order[:0], position
        rows = self.order[:stop]
        part = self.inputs.some(rows)
        hashes = row_hashes(part, self.values[rows])
        if counted:
            extra = np.count_nonzero(self.times <= self.times[rows[counted - 1]]) - counted
            if extra or digest(hashes[:counted]) != position.digest:
                raise Changed("rows were added, removed or changed, or other columns are named")
        if stop == counted:
            return rows, position
        shuffled = np.lexsort([*shuffle_keys(part, hashes, position.seed), self.times[rows]])
        return rows[shuffled], Position(position.seed, stop, self.time_of(rows[-1]), digest(hashes))

    def ahead(self, counted: int) -> tuple[Array, Array]:
        """The rows that only an empty label keeps from counting, in order of time: the labelled, and the others."""
        rows = self.order[counted : self.old]
        return rows[~self.empty[rows]], rows[self.empty[rows]]

    def summary(self, before: Position, after: Position, evidence: float | None) -> tuple[Record, Report]:
        """For --json, and for print. `evidence` is that of looking ahead."""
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
        unwatched, empty = waiting - len(self.ahead(after.rows)[0]), int(self.unlabelled[self.order[: self.old]].sum())
        if 2 * unwatched > total:  # no CalibrationWarning, which under --strict would stop the watching too
            most = f"Most of the log is waiting, and is not watched: {unwatched:,} of {total:,} rows."
            warnings.warn(f"{most} {why}", stacklevel=1)
        added = after.rows - before.rows
        so_far = f"{after.rows:,} in all, up to {after.time}" if after.rows else "none so far"
        entries = [("Counted", f"{added:,} new rows; {so_far}."), ("Waiting", f"{waiting:,} rows. {why}".strip())]
        facts = {"new_rows": added, "last_time": after.time or None, "waiting": waiting, "held_up_by": held}
        if empty:
            ahead = (
                f"{empty:,} {'label is' if empty == 1 else 'labels are'} empty. Empty labels slow the alarm, since the "
                "waiting rows are watched as if those had no loss."
            )
            ahead += "" if evidence is None else f" On those terms the evidence reaches {evidence:.4g}."
            entries.append(("Ahead", ahead))
        return facts | {"empty_labels": empty, "evidence_ahead": evidence}, Report("Log", entries)


class Changed(ValueError):
    """The rows that were counted are no longer the log's first."""
