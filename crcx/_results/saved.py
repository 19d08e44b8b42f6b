"""The saved form: small, versioned, strict JSON. Loading imports and runs nothing that a file names."""

import json
import math
import os
from typing import Any

import numpy as np

from crcx._core.budget import Summary
from crcx._core.errors import between, one_of
from crcx._core.frame import Frame, checked_frame
from crcx._core.keys import as_key, distinct_keys
from crcx._core.loss import Loss
from crcx._guarantees.base import Drift, Expected, Guarantee
from crcx._guarantees.betting import Betting
from crcx._guarantees.inequalities import P_VALUES
from crcx._guarantees.probable import Probable
from crcx._guarantees.shift import Shift
from crcx._guarantees.walk import Walked
from crcx._results.calibration import Calibration, Data, Jumps, Result
from crcx._results.keyed import Keyed, PerClass, PerGroup
from crcx._results.report import describe
from crcx._results.saved_loss import fits, loss_record, recorded_loss
from crcx._results.shifted import Shifted
from crcx._results.strict_json import member, parse, plain, require, typed
from crcx._support import replacing

VERSION = 1
MOST_BYTES = 1 << 28
KINDS: dict[str, type] = {"calibration": Calibration, "per_group": PerGroup, "per_class": PerClass, "shifted": Shifted}
GUARANTEES: dict[str, type[Guarantee]] = {
    kind.name: kind for kind in (Expected, Drift, Probable, Betting, Shift, Walked)
}


def save(result: Result, path: Any) -> None:
    body: dict[str, Any]
    if isinstance(result, Keyed):
        first, note = result._first, " " + result._sets_note()
        body = {"members": [{"key": as_key(key, "groups"), **_record(cal)} for key, cal in result.items()]}
    elif isinstance(result, Shifted):
        first, note = result._base, " Each sample's lambda_hat comes from its ratio and the table of points and sums."
        body = {**_record(first), "unit": result._unit, "points": result._points, "sums": result._sums}
    else:
        assert isinstance(result, Calibration)
        first, note, body = result, "", _record(result)
    kind = next(name for name, known in KINDS.items() if isinstance(result, known))
    head = {"format": "crcx", "version": VERSION, "kind": kind, "loss": loss_record(first.loss)}
    text = json.dumps(plain({**head, "sets": describe(first).sets + note, **body}), indent=1, allow_nan=False)
    if len(text) >= MOST_BYTES:
        raise ValueError(f"the saved form would be above {MOST_BYTES:,} bytes, which load refuses. Pickle it instead.")
    with replacing(path) as draft:
        draft.write_text(text + "\n", "ascii")


def _record(cal: Calibration) -> dict[str, Any]:
    return {
        "lambda_hat": cal.lambda_hat,
        "empirical_risk": cal.empirical_risk,
        "feasible": cal.feasible,
        "guarantee": {"name": cal._guarantee.name, **vars(cal._guarantee)},
        "frame": cal._frame,
        "summary": cal._summary,
        "data": cal._data,
        "jumps": cal._jumps,
        "declared_M": cal._declared,
    }


def load(path: "str | os.PathLike[str]", *, loss: Loss | None = None) -> Any:
    """Open a result that `save` wrote, in this release or an earlier one.

    A file never runs code, so a loss of your own must be passed as `loss`. It is checked against the
    name and parameters in the file. A damaged file, or one from a newer release, raises ValueError.
    """
    if loss is not None and not isinstance(loss, Loss):
        raise TypeError(f"loss must be a crcx.Loss, not {loss!r}")
    data = bytearray()
    with open(os.fspath(path), "rb") as file:
        too_large = os.fstat(file.fileno()).st_size > MOST_BYTES
        while not too_large and (block := file.read(1 << 20)):
            data += block
            too_large = len(data) > MOST_BYTES
    try:
        if too_large:
            raise ValueError(f"it is larger than {MOST_BYTES:,} bytes")
        return _result(parse(data), loss)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load {os.fspath(path)} as a crcx calibration: {error}") from None


def _result(file: Any, given: Loss | None) -> Result:
    if not isinstance(file, dict) or file.get("format") != "crcx":
        raise ValueError("its format is not 'crcx'")
    if (version := member(int, file, "version")) != VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads {VERSION}. A newer one needs an upgrade."
        )
    kind, loss = KINDS[one_of(file.get("kind"), "kind", KINDS)], recorded_loss(member(dict | None, file, "loss"), given)
    if issubclass(kind, Keyed):
        records = member(list, file, "members")
        calibrations = [_calibration(record, loss) for record in records]
        keys = distinct_keys([record.get("key") for record in records], "members")
        require(len({(cal._frame, cal._guarantee.name, not cal._jumps) for cal in calibrations}) == 1, "members")
        return kind(dict(zip(keys, calibrations, strict=True)))
    cal = _calibration(file, loss)
    require((kind is Shifted) == isinstance(cal._guarantee, Shift), "kind")
    if kind is Calibration:
        return cal
    points, sums = (np.array(member(tuple[float, ...], file, name)) for name in ("points", "sums"))
    finite = np.isfinite(points).all() and np.isfinite(sums).all() and len(sums) == len(points) + 1
    require(finite and (points[1:] > points[:-1]).all() and (sums[1:] <= sums[:-1]).all(), "points and sums")
    require(cal._summary.mass > 0, "summary")
    return Shifted(cal, between(member(float, file, "unit"), "unit", 0, math.inf), points, sums)


def _calibration(record: Any, loss: Loss | None) -> Calibration:
    frame, summary = member(Frame, record, "frame"), member(Summary, record, "summary")
    checked_frame(*frame[:3])
    fields = dict(member(dict, record, "guarantee"))
    guarantee = typed(GUARANTEES[one_of(fields.pop("name", None), "guarantee", GUARANTEES)], fields, "guarantee")
    frame.check_alpha(guarantee.alpha)
    if isinstance(guarantee, Probable):
        between(guarantee.delta, "delta")
        one_of(guarantee.inequality, "inequality", ["betting"] if isinstance(guarantee, Betting) else P_VALUES)
    cal = Calibration(
        np.float64(member(float, record, "lambda_hat")),
        member(float, record, "empirical_risk"),
        member(bool, record, "feasible"),
        loss,
        guarantee,
        frame,
        summary,
        member(Data, record, "data"),
        member(Jumps | None, record, "jumps"),
        member(int | None, record, "declared_M"),
    )
    require(fits(loss, frame), "frame")
    require(frame.domain[0] <= cal.lambda_hat <= frame.domain[1], "lambda_hat")
    require(all(0 <= (part or 0) <= summary.n * (1 + 1e-9) for part in summary) and summary.n < 2**63, "summary")
    require(summary.mass > 0 or not cal.feasible, "feasible")
    require(max(cal._declared or 0, cal._jumps.most_ties if cal._jumps else 0) < 2**63, "jumps")
    return cal
