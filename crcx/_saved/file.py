"""Saved files: small, versioned, strict JSON. Loading imports and runs nothing that a file names."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from crcx._core.keys import as_key
from crcx._core.scorer import Scorer, scorer_of
from crcx._rules import ByClass, ByKey, Rule
from crcx._saved.forms import VERSION, check_version, read_rule, write_rule
from crcx._saved.losses import fits, loss_record, recorded_loss
from crcx._saved.strict_json import member, parse, plain, require
from crcx._support import replacing

T = TypeVar("T")

MOST_BYTES = 1 << 28


def write_file(path: Any, kind: str, record: dict[str, Any]) -> None:
    text = json.dumps(plain({"format": "crcx", "version": VERSION, "kind": kind, **record}), indent=1, allow_nan=False)
    if len(text) >= MOST_BYTES:
        raise ValueError(f"the saved form would be above {MOST_BYTES:,} bytes, which load refuses. Pickle it instead.")
    with replacing(path) as draft:
        draft.write_text(text + "\n", "ascii")


def read_file(path: Any, read: Callable[[dict[str, Any]], T]) -> T:
    data = bytearray()
    with open(os.fspath(path), "rb") as file:
        too_large = os.fstat(file.fileno()).st_size > MOST_BYTES
        while not too_large and (block := file.read(1 << 20)):
            data += block
            too_large = len(data) > MOST_BYTES
    try:
        if too_large:
            raise ValueError(f"it is larger than {MOST_BYTES:,} bytes")
        record = parse(data)
        if not isinstance(record, dict) or record.get("format") != "crcx":
            raise ValueError("its format is not 'crcx'")
        check_version(record)
        return read(record)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load {os.fspath(path)} as a crcx calibration: {error}") from None


def result_record(scorer: Scorer, rule: Rule) -> dict[str, Any]:
    record = write_rule(rule)
    for entry in record.get("members", ()):
        entry["key"] = as_key(entry["key"], "groups")
    sets = f"{scorer.words().sets} {rule.note(scorer)}".strip()
    return {"loss": loss_record(scorer.loss), "sets": sets, **record}


def read_result(record: dict[str, Any], given_loss: Any) -> tuple[Any, Rule]:
    rule = read_rule(record)
    loss = recorded_loss(member(dict | None, record, "loss"), given_loss)
    require(fits(loss, rule.facts.frame), "frame")
    if isinstance(rule, ByKey):
        for key in rule.members:
            as_key(key, "members")
    if isinstance(rule, ByClass):
        require(loss is not None, "loss")
        predictor = scorer_of(loss).per_class(rule.one_label_a_row)
        require(predictor.can_have(list(rule.members), rule.facts.data.shape), "members")
    return loss, rule
