"""Knowing the rows that a monitor was given in earlier files. They would count again as new evidence."""

import base64
import os
from collections import OrderedDict

import numpy as np

from crcx._cli.digests import digest, mixed, with_column
from crcx._cli.releases import former_digest
from crcx._cli.table import Table
from crcx._input.arrays import Array
from crcx._results.saving import Added, Form, Record

DISTINCT = 20  # two files may share a run with fewer different rows by chance
TELLING_ROWS = 50  # or start with fewer of the same rows, if those are coarse
MOST_RUNS = 100_000  # in a state. Beyond that it keeps a random share, which still shows a longer overlap.
FILE = Form(
    dict,
    name=str,
    rows=Added(int, 0),
    digest=Added(str),
    ends=Added(tuple[str, ...], ()),
    bytes=Added(int, 0),
    sha256=Added(str),
)


def _runs(hashes: Array) -> Array:
    """For each row, a hash of the shortest run that ends there and has enough different rows, read either way."""
    recent: OrderedDict[int, int] = OrderedDict()
    starts = []
    for place, row in enumerate(hashes.tolist()):
        recent[row] = place
        recent.move_to_end(row)
        if len(recent) == DISTINCT + 1:
            recent.popitem(last=False)
        if len(recent) == DISTINCT:
            starts.append(next(iter(recent.values())))
    sums = np.cumsum(np.append(np.uint64(0), mixed(hashes[1:] + hashes[:-1])))
    return sums[len(hashes) - len(starts) :] - sums[np.array(starts, int)]


def _with_other_columns(hashes: Array, table: Table | None) -> Array:
    """Rows of coarse scores are alike by chance, but their ids and dates are not."""
    if table is not None and len(hashes):
        for place in sorted(set(table.cells.columns).difference(*table.places.values())):
            hashes = with_column(hashes, table.cells[place].iloc[: len(hashes)].to_numpy(object, na_value=""))
    return hashes


def remembered(path: str, table: Table | None, hashes: Array, state: Record) -> Record:
    """The `files` and `runs` of a state, with this file's. One that repeats their rows is refused."""
    given, runs = state.get("files", []), _runs(hashes)
    earlier = list(map(FILE.read, given))
    coarse = [entry["rows"] for entry in earlier if not entry["ends"]] if len(runs) else [len(hashes)]
    in_full = _with_other_columns(hashes[: max(coarse, default=0)], table)
    known, texts = np.frombuffer(base64.b64decode(state.get("runs", "")), "<u8"), set(map("{:016x}".format, runs))
    advice = "Give each row once, or give the whole log with --time."
    for entry in earlier:
        rows, relation = entry["rows"], ""
        first = digest((hashes if entry["ends"] else in_full)[:rows])
        if entry["sha256"] and entry["sha256"] == former_digest(path, table, entry["bytes"]):
            relation = "has all the rows of"
        elif first == entry["digest"] and (rows == len(hashes) or rows >= TELLING_ROWS):
            relation = "is the same as" if rows == len(hashes) else "starts with all the rows of"
        elif texts.intersection(entry["ends"]):
            relation = "overlaps"
        if relation:
            raise ValueError(f"{path} {relation} a file that was given already, as {entry['name']}. {advice}")
    if np.isin(runs, known).any():
        raise ValueError(f"{path} repeats a run of rows from a file that was given already. {advice}")
    entry = {
        "name": os.path.basename(path) + (f", sheet {table.sheet}" if table and table.sheet is not None else ""),
        "rows": len(hashes),
        "digest": digest(hashes if len(runs) else in_full),
        "ends": [digest(runs[:1]), digest(runs[-1:])] if len(runs) else [],
    }
    kept = np.union1d(known, runs)[:MOST_RUNS].astype("<u8")
    return {"files": [*given, entry], "runs": base64.b64encode(kept.tobytes()).decode()}
