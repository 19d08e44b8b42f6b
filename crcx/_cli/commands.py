"""What each command does."""

import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx import losses
from crcx._cli import binary, coco, watching, writing
from crcx._cli.output import check_outputs, draw, print_facts, set_columns, strict
from crcx._cli.problem import Inputs, extra_flags, innermost, make_loss
from crcx._cli.saved import extras, inputs_for, load_calibration, save, saved_columns

CALIBRATION = (
    "lambda_hat alpha delta inequality seed n feasible saturated empirical_risk M max_jump jump_bound risk_lower_bound"
    " lower upper"
)
EVALUATION = "risk standard_error mean_size recall specificity precision npv reviewed n"
VALIDATION = "risk standard_error alpha delta risk_lower_bound seed risks sizes lambda_hats"
NOT_MONOTONE = (losses.SelectiveRisk, losses.FalseDiscoveryRate, losses.FalseDetections)


def calibrate(arguments: Namespace) -> None:
    """Find the threshold for a file of scores and labels, and print the report."""
    check_outputs(arguments)
    result, inputs = binary.calibrate(arguments) if binary.targets(arguments) else _calibrate_loss(arguments)
    if arguments.output:
        save(result, arguments.output, columns=inputs.columns)
    if arguments.plot and binary.is_binary(result):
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
    if coco.reads_boxes(getattr(result, "loss", None)):
        coco.predict(arguments, result)
        return
    suffix = Path(arguments.output or "-.csv").suffix.lower()
    if suffix not in writing.SUFFIXES:
        raise ValueError(f"--output must end in one of {', '.join(writing.SUFFIXES)}")
    inputs = inputs_for(arguments, result, ["scores"], as_typed=True)
    with inputs.naming_rows():
        sets = inputs.join(result.predict(inputs["scores"], *extras(result, inputs)))
    if suffix == ".npy":
        if not isinstance(sets, np.ndarray):
            raise ValueError("the sets differ in length, which npy cannot hold. Write jsonl or parquet.")
        writing.write_array(sets, arguments.output)
    elif inputs.table is None and not (arguments.json and not arguments.output):
        raise ValueError(
            "the sets of a whole array need --output FILE.npy or --json. For an npy table, pass --scores '*'."
        )
    elif inputs.table and (arguments.output or not arguments.json):
        writing.write(inputs.table, set_columns(sets, inputs), arguments.output)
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
    if not binary.is_binary(result):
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
    names = f"{CALIBRATION} {watching.FACTS} risk_bound"
    print_facts(arguments, crcx.load(arguments.calibration), names, saved_columns(arguments.calibration))


def _labelled(arguments: Namespace, loss: crcx.Loss) -> Any:
    return coco.Scenes(arguments) if coco.reads_boxes(loss) else Inputs(arguments, loss, ["scores", "label"], {})


def _promise(arguments: Namespace, loss: crcx.Loss) -> dict[str, Any]:
    if isinstance(innermost(loss), NOT_MONOTONE) and arguments.delta is None:
        raise ValueError(
            f"{arguments.loss} is not monotone, so its promise holds with probability 1 - delta: pass --delta"
        )
    return {"loss": loss, **{name: getattr(arguments, name) for name in ("alpha", "delta", "inequality", "seed")}}
