"""What each command does."""

import hashlib
import json
import os
import pickle
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx import losses
from crcx._cli.inputs import (
    LOSS_FLAGS,
    OTHER_PROMISES,
    Inputs,
    Scenes,
    _refuse_columns,
    extra_flags,
    extras,
    innermost,
    inputs_for,
    is_binary,
    load_calibration,
    make_loss,
    reading_loss,
    reads_boxes,
    save,
    saved_columns,
    targets,
)
from crcx._cli.writing import SUFFIXES, check_outputs, draw, print_facts, set_columns, strict, write, write_array
from crcx._support import replacing

CALIBRATION = (
    "lambda_hat alpha delta inequality seed n feasible saturated empirical_risk M max_jump jump_bound risk_lower_bound"
    " lower upper"
)
EVALUATION = "risk standard_error mean_size recall specificity precision npv reviewed n"
VALIDATION = "risk standard_error alpha delta risk_lower_bound seed risks sizes lambda_hats"
NOT_MONOTONE = (losses.SelectiveRisk, losses.FalseDiscoveryRate, losses.FalseDetections)
ALARM = 3  # the exit status
FACTS = "alarm alarm_at evidence limit n risk"
TELLING_BYTES = 256  # two files that start with fewer of the same bytes may do so by chance
BLOCK = 1 << 20


def calibrate(arguments: Namespace) -> None:
    """Find the threshold for a file of scores and labels, and print the report."""
    check_outputs(arguments)
    result, inputs = _calibrate_binary(arguments) if targets(arguments) else _calibrate_loss(arguments)
    if arguments.output:
        save(result, arguments.output, columns=inputs.columns)
    if arguments.plot and is_binary(result):
        draw(arguments.plot, "binary", result, inputs["scores"], inputs["label"])
    elif arguments.plot and isinstance(result, Mapping):
        found = result.evaluate(inputs["scores"], inputs["label"], *extras(result, inputs))  # type: ignore[attr-defined]
        draw(arguments.plot, "risk_by_group", found, alpha=arguments.alpha)
    elif arguments.plot:
        draw(arguments.plot, "risk_curve", result)
    print_facts(arguments, result, CALIBRATION, inputs.columns)


def _calibrate_loss(arguments: Namespace) -> tuple[Any, Inputs]:
    if arguments.loss is None or arguments.alpha is None:
        arguments.refuse("give --loss and --alpha, or a target such as --recall")
    loss = make_loss(arguments)
    options = _promise(arguments, loss)
    walks = isinstance(innermost(loss), NOT_MONOTONE)
    unfit = ("by", "per_class", "weights") if walks else ("starts",)
    for flag in unfit:
        if getattr(arguments, flag):
            raise ValueError(f"--{flag.replace('_', '-')} cannot be used with {arguments.loss}")
    if arguments.per_class and arguments.by:
        raise ValueError("--per-class cannot be used with --by")
    inputs = _labelled(arguments, loss)
    data = inputs["scores"], inputs["label"]
    options["clusters"] = inputs["clusters"]
    with inputs.naming_rows():
        if walks:
            return crcx.learn_then_test(*data, starts=arguments.starts, **options), inputs
        if arguments.by:
            return crcx.calibrate_per_group(*data, inputs["by"], weights=inputs["weights"], **options), inputs
        call = crcx.calibrate_per_class if arguments.per_class else crcx.calibrate
        return call(*data, weights=inputs["weights"], **options), inputs


def predict(arguments: Namespace) -> None:
    """Add each row's prediction set to a file of new scores."""
    check_outputs(arguments)
    result = load_calibration(arguments.calibration)
    if reads_boxes(getattr(result, "loss", None)):
        _predict_boxes(arguments, result)
        return
    suffix = Path(arguments.output or "-.csv").suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"--output must end in one of {', '.join(SUFFIXES)}")
    inputs = inputs_for(arguments, result, ["scores"], as_typed=True)
    with inputs.naming_rows():
        sets = inputs.join(result.predict(inputs["scores"], *extras(result, inputs)))
    if suffix == ".npy":
        if not isinstance(sets, np.ndarray):
            raise ValueError("the sets differ in length, which npy cannot hold. Write jsonl or parquet.")
        write_array(sets, arguments.output)
    elif inputs.table is None and not (arguments.json and not arguments.output):
        raise ValueError(
            "the sets of a whole array need --output FILE.npy or --json. For an npy table, pass --scores '*'."
        )
    elif inputs.table and (arguments.output or not arguments.json):
        write(inputs.table, set_columns(sets, inputs), arguments.output)
    if arguments.json:
        where = {"output": arguments.output} if arguments.output else {"sets": sets}
        print(json.dumps(strict({"rows": len(sets), "columns": inputs.columns, **where})))
    elif arguments.output:
        print(f"Wrote the sets of {len(sets):,} rows to {arguments.output}")


def evaluate(arguments: Namespace) -> None:
    """Measure a calibration's risk and set size on labelled rows."""
    check_outputs(arguments)
    result = load_calibration(arguments.calibration)
    inputs = inputs_for(arguments, result, ["scores", "label"], breaks_down=True)
    by = {"by": inputs["by"]} if arguments.by and "by" not in extra_flags(result) else {}
    data = inputs["scores"], inputs["label"]
    with inputs.naming_rows():
        found = result.evaluate(*data, *extras(result, inputs), clusters=inputs["clusters"], **by)
    if not is_binary(result):
        _beside_alpha(arguments, result, found)
    elif arguments.plot:
        draw(arguments.plot, "binary", result, *data)
    print_facts(arguments, found, EVALUATION, inputs.columns)


def _beside_alpha(arguments: Namespace, result: Any, found: Any) -> None:
    levels = {key: cal.alpha for key, cal in result.items()} if isinstance(result, Mapping) else {None: result.alpha}
    alpha = levels if len(set(levels.values())) > 1 else next(iter(levels.values()))
    if not arguments.json:
        print(f"Calibrated for alpha = {alpha}. On {arguments.file}:")
    if arguments.plot:
        draw(arguments.plot, "risk_by_group", found, alpha=alpha)


def validate(arguments: Namespace) -> None:
    """Split a labelled file again and again, to see the guarantee hold on held-out rows."""
    check_outputs(arguments)
    loss = make_loss(arguments)
    options = _promise(arguments, loss)
    inputs = _labelled(arguments, loss)
    with inputs.naming_rows():
        found = crcx.validate(
            inputs["scores"], inputs["label"], splits=arguments.splits, clusters=inputs["clusters"], **options
        )
    if arguments.plot:
        draw(arguments.plot, "validation_risks", found)
    print_facts(arguments, found, VALIDATION, inputs.columns)


def show(arguments: Namespace) -> None:
    """Print the report of a saved calibration, monitor or online threshold."""
    names = f"{CALIBRATION} {FACTS} risk_bound"
    print_facts(arguments, crcx.load(arguments.calibration), names, saved_columns(arguments.calibration))


def _labelled(arguments: Namespace, loss: crcx.Loss) -> Any:
    return Scenes(arguments) if reads_boxes(loss) else Inputs(arguments, loss, ["scores", "label"], {})


def _promise(arguments: Namespace, loss: crcx.Loss) -> dict[str, Any]:
    if isinstance(innermost(loss), NOT_MONOTONE) and arguments.delta is None:
        raise ValueError(
            f"{arguments.loss} is not monotone, so its promise holds with probability 1 - delta: pass --delta"
        )
    return {"loss": loss, **{name: getattr(arguments, name) for name in ("alpha", "delta", "inequality", "seed")}}


def monitor(arguments: Namespace) -> None:
    """Add a file of new labelled rows to a monitor. Exits with 3 if its alarm is raised."""
    check_outputs(arguments)
    result = load_calibration(arguments.calibration)
    watcher, given = _carried_on(arguments) if os.path.exists(arguments.state) else _started(arguments, result)
    inputs = inputs_for(arguments, result, ["scores", "label"])
    data = inputs["scores"], inputs["label"], *extras(result, inputs)
    before = watcher.n
    entry = _new_entry(arguments, data, given)
    with inputs.naming_rows():
        watcher.update(*data, clusters=inputs["clusters"])
    if arguments.plot:
        draw(arguments.plot, "monitor", watcher)
    save(watcher, arguments.state, files=[*given, entry] if watcher.n > before else given)
    arguments.status = ALARM if watcher.alarm else 0
    print_facts(arguments, watcher, FACTS, inputs.columns)


def _started(arguments: Namespace, result: Any) -> tuple[Any, list[dict[str, Any]]]:
    options = {name: value for name in ("limit", "delta") if (value := getattr(arguments, name)) is not None}
    return result.monitor(**options), []


def _essentials(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in ("format", "columns", "sets")}


def _carried_on(arguments: Namespace) -> tuple[Any, list[dict[str, Any]]]:
    watcher = crcx.load(arguments.state)
    state = json.loads(Path(arguments.state).read_bytes())
    if state["kind"] != "monitor":
        raise ValueError(f"{arguments.state} is not the state of a monitor. Name a new file, and it will be made.")
    if _essentials(state["calibration"]) != _essentials(json.loads(Path(arguments.calibration).read_bytes())):
        raise ValueError(f"{arguments.state} watches another calibration. A new calibration needs a new --state.")
    limits = watcher.limit.values() if isinstance(watcher.limit, Mapping) else [watcher.limit]
    for name, own in (("limit", set(limits)), ("delta", {state["delta"]})):
        if getattr(arguments, name) is not None and own != {getattr(arguments, name)}:
            raise ValueError(f"{arguments.state} was started with another --{name}. To change it, use a new --state.")
    given = state.get("files", [])
    kinds = {"name": str, "bytes": int, "sha256": str}
    if not isinstance(given, list) or not all(
        isinstance(entry, dict) and {name: type(value) for name, value in entry.items()} == kinds for entry in given
    ):
        raise ValueError(f"cannot load {arguments.state}: the field files is damaged")
    return watcher, given


def _digests(path: str, sizes: set[int]) -> dict[int, str]:
    """Of the file's first so many bytes, in one pass."""
    found = {}
    running = hashlib.sha256()
    with open(path, "rb") as file:
        for size in sorted(sizes):
            while block := file.read(min(BLOCK, size - file.tell())):
                running.update(block)
            found[size] = running.hexdigest()
    return found


def _new_entry(arguments: Namespace, data: tuple[Any, ...], given: list[dict[str, Any]]) -> dict[str, Any]:
    """What the state keeps of a file. Rows that came twice would count as new evidence."""
    if os.path.isfile(arguments.file):
        size = os.path.getsize(arguments.file)
        starts = {entry["bytes"] for entry in given if TELLING_BYTES <= entry["bytes"] < size}
        digests = _digests(arguments.file, {size, *starts})
    else:  # a pipe has been read already, so it is known by its values
        size = 0
        digests = {0: hashlib.sha256(pickle.dumps(data, 4)).hexdigest()}
    for entry in given:
        if digests.get(entry["bytes"]) == entry["sha256"]:
            relation = "is the same as" if entry["bytes"] == size else "starts with all the rows of"
            raise ValueError(
                f"{arguments.file} {relation} a file that was given already, as {entry['name']}. Give each row once."
            )
    return {"name": os.path.basename(arguments.file), "bytes": size, "sha256": digests[size]}


def _predict_boxes(arguments: Namespace, result: Any) -> None:
    """The results as they came, each with `crcx_keep`, or with `crcx_bbox` for its grown box."""
    _refuse_columns(arguments)
    if extra_flags(result):
        raise ValueError("COCO's results have no column for groups or ratios. Use predict in Python.")
    if arguments.output and Path(arguments.output).suffix.lower() != ".json":
        raise ValueError("--output must end in .json, for COCO results")
    fields = ["score", "category_id"] if isinstance(result, Mapping) else ["score"]
    try:
        entries = json.loads(Path(arguments.file).read_bytes())
        rows = [[*entry["bbox"], *(entry[field] for field in fields)] for entry in entries]
        boxes = np.array(rows, float).reshape(len(entries), 1, 4 + len(fields))
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        problem = f"one has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{arguments.file} must be a list of detections, each with bbox and {' and '.join(fields)}: {problem}"
        ) from None
    boxes[..., 2:4] += boxes[..., :2]
    try:
        sets = result.predict(boxes)[:, 0]  # a detection's set does not depend on the others of its image
    except ValueError as error:
        row = getattr(error, "row", 0)
        problem = "it has a NaN, an infinite corner, a negative width or height, or a category that is not whole"
        raise ValueError(f"{arguments.file}, entry {row}, image {entries[row].get('image_id')!r}: {problem}") from None
    name = "crcx_keep" if sets.dtype == bool else "crcx_bbox"
    values = sets.astype(int) if sets.dtype == bool else np.column_stack([sets[:, :2], sets[:, 2:] - sets[:, :2]])
    if not np.isfinite(values).all():
        raise ValueError(
            "the calibration had too few images, or none of a class, so boxes are infinite, which JSON cannot hold"
        )
    text = json.dumps([entry | {name: value} for entry, value in zip(entries, values.tolist(), strict=True)])
    if not arguments.output:
        print(text)
        return
    with replacing(arguments.output) as draft:
        draft.write_text(text + "\n", "ascii")
    done = {"rows": len(entries), "output": arguments.output}
    print(json.dumps(done) if arguments.json else f"Wrote {len(entries):,} detections to {arguments.output}")


def _calibrate_binary(arguments: Namespace) -> tuple[Any, Inputs]:
    levels = targets(arguments)
    for flag in (*OTHER_PROMISES, *sorted(LOSS_FLAGS - {"positive"})):
        if (value := getattr(arguments, flag, None)) is not None and value is not False:
            raise ValueError(f"--{flag.replace('_', '-')} cannot be used with --{next(iter(levels))}")
    inputs = Inputs(arguments, reading_loss(arguments.positive), ["scores", "label"], {})
    if len(names := inputs.columns.get("scores", ())) > 1:
        raise ValueError(f"--scores must name one column, the score of the positive class, not {', '.join(names)}")
    options = {"delta": arguments.delta, "positive": arguments.positive, "clusters": inputs["clusters"], **levels}
    with inputs.naming_rows():
        return crcx.calibrate_binary(inputs["scores"], inputs["label"], **options), inputs
