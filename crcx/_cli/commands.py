"""What each command does."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx._cli.choosing import CHOICE
from crcx._cli.inputs import Inputs
from crcx._cli.levels import alpha_of, bands_of
from crcx._cli.loss_flags import all_flags, as_flag, given_parameters, make_loss
from crcx._cli.monitor import FACTS, alarm_date
from crcx._cli.opening import extras, inputs_for, labelled, reading_of, refuse_columns, warn_of_fallbacks
from crcx._cli.record import levels_of, load, load_calibration, record_of, save, saved_columns
from crcx._cli.writing import draw, output_suffix, print_facts, set_columns, write_answers
from crcx._input.arrays import Array
from crcx._input.boxes import read_results
from crcx._input.checks import warn_of_all
from crcx._input.labels import declared_coding
from crcx._methods.compare import columns_of
from crcx._results.decisions import TARGETS, Decisions
from crcx._results.results import Result, shortfalls
from crcx._results.saving import plain
from crcx._solver.engine import Engine, engine_of
from crcx._support import replacing

CALIBRATION = (
    "lambda_hat alpha delta inequality seed n feasible saturated empirical_risk M max_jump jump_bound risk_lower_bound"
    " lower upper"
)
EVALUATION = "risk standard_error mean_size miss_rates too_low recall specificity precision npv reviewed n"
VALIDATION = "risk standard_error alpha delta risk_lower_bound seed risks sizes lambda_hats"
NOT_FOR_DECISIONS = "loss alpha inequality seed weights per_class bands sample item exceeds"


def calibrate(arguments: Namespace) -> None:
    """Find the threshold for a file of scores and labels, and print the report."""
    targets = {name: level for name in TARGETS if (level := getattr(arguments, name)) is not None}
    result, inputs = _calibrate_binary(arguments, targets) if targets else _calibrate_loss(arguments)
    if arguments.output and not _has_certified(result):
        raise crcx.InfeasibleError(f"{arguments.output} was not written, since the result is not certified")
    if arguments.output:
        save(result, arguments, inputs.columns, inputs.paths)
    if arguments.plot and isinstance(result, crcx.Calibration):
        draw(arguments.plot, "risk_curve", result)
    elif arguments.plot:
        data = inputs["scores"], inputs["label"]
        found = result.evaluate(*data, *extras(result, inputs), clusters=inputs["clusters"])
        _draw_found(arguments.plot, result, data, found)
    print_facts(arguments, result, CALIBRATION, inputs.columns)


def _has_certified(result: Result[Any]) -> bool:
    """Small groups and classes get safe sets, which are of use beside others that are certified."""
    return any(map(_has_certified, result.values())) if isinstance(result, Mapping) else not shortfalls(result)


def _refuse_flags(arguments: Namespace, names: Iterable[str], beside: str) -> None:
    for name in names:
        if (value := getattr(arguments, name)) is not None and value is not False:
            raise ValueError(f"{as_flag(name)} cannot be used with {beside}")


def _starts(arguments: Namespace) -> Any:
    """One word, or some numbers."""
    words = [start for start in arguments.starts or () if isinstance(start, str)]
    if words and len(arguments.starts) > 1:
        raise ValueError(f"--starts {words[0]} stands alone")
    return words[0] if words else arguments.starts


def _calibrate_binary(arguments: Namespace, targets: dict[str, Any]) -> tuple[Any, Inputs]:
    others = sorted(all_flags().keys() - {"positive", "ignore"})
    _refuse_flags(arguments, [*NOT_FOR_DECISIONS.split(), *others], as_flag(next(iter(targets))))
    if arguments.by:
        _refuse_flags(arguments, ["plot"], "decisions per group")
    labels = given_parameters(arguments)
    inputs = labelled(arguments, Decisions(declared_coding(labels.get("positive"), labels.get("ignore"))))
    options = {"delta": arguments.delta, "clusters": inputs["clusters"], "by": inputs["by"], **labels, **targets}
    with inputs.naming_rows():
        return crcx.calibrate_binary(inputs["scores"], inputs["label"], starts=_starts(arguments), **options), inputs


def _promise(arguments: Namespace) -> tuple[Engine, dict[str, Any]]:
    """The loss's engine, and the options of the call. They have `starts` just if it takes a walk."""
    engine = engine_of(make_loss(arguments))
    options = {name: getattr(arguments, name) for name in ("delta", "inequality", "seed")} | bands_of(arguments, engine)
    if engine.spec is None or engine.spec.monotone:
        _refuse_flags(arguments, ["starts"], arguments.loss)
    elif arguments.delta is None and engine.has_envelope:
        _refuse_flags(arguments, ["starts"], f"{arguments.loss} without --delta")
    elif arguments.delta is None:
        raise ValueError(
            f"{arguments.loss} is not monotone, so its promise holds with probability 1 - delta: pass --delta"
        )
    else:
        _refuse_flags(arguments, ["per_class"], arguments.loss)
        options["starts"] = _starts(arguments)
    return engine, {"loss": engine.loss, **options}


def _calibrate_loss(arguments: Namespace) -> tuple[Any, Inputs]:
    if arguments.loss is None or arguments.alpha is None:
        arguments.refuse("give --loss and --alpha, or a target such as --recall")
    engine, options = _promise(arguments)
    if "starts" in options:
        _refuse_flags(arguments, ["weights"], arguments.loss)
    inputs = labelled(arguments, engine)
    data = inputs["scores"], inputs["label"]
    options |= {"alpha": alpha_of(arguments, engine, inputs), "clusters": inputs["clusters"], "by": inputs["by"]}
    with inputs.naming_rows():
        if "starts" in options:
            return crcx.learn_then_test(*data, **options), inputs
        call = crcx.calibrate_per_class if arguments.per_class else crcx.calibrate
        return call(*data, weights=inputs["weights"], **options), inputs


def predict(arguments: Namespace) -> None:
    """Add each row's prediction set to a file of new scores."""
    result = load_calibration(arguments.calibration)
    if reading_of(result)[0].reads == "boxes":
        _predict_boxes(arguments, result)
        return
    output_suffix(arguments)
    inputs = inputs_for(arguments, result, ["scores"], as_typed=True)
    with inputs.naming_rows():
        data = inputs["scores"], *extras(result, inputs)
        sets = inputs.join(result.predict(*data))
    warn_of_fallbacks(result, *data)
    write_answers(arguments, inputs.table, sets, lambda: set_columns(sets, inputs), "sets")
    if arguments.json:
        where = {"output": arguments.output} if arguments.output else {"sets": sets}
        print(json.dumps(plain({"rows": len(sets), "columns": inputs.columns, **where}, nan=None)))
    elif arguments.output:
        print(f"Wrote the sets of {len(sets):,} rows to {arguments.output}")


def evaluate(arguments: Namespace) -> None:
    """Measure a calibration's risk and set size on labelled rows."""
    result = load_calibration(arguments.calibration)
    inputs = inputs_for(arguments, result, ["scores", "label"], breaks_down=True)
    by = {"by": inputs["by"]} if arguments.by and not isinstance(result, crcx.PerGroup) else {}
    data = inputs["scores"], inputs["label"]
    with inputs.naming_rows():
        given = extras(result, inputs)
        found = result.evaluate(*data, *given, clusters=inputs["clusters"], **by)
    warn_of_fallbacks(result, data[0], *given)
    if arguments.plot:
        _draw_found(arguments.plot, result, data, found)
    if isinstance(found, crcx.Evaluation) and not arguments.json:
        print(f"Calibrated for alpha = {levels_of(result)}. On {arguments.file}:")
    print_facts(arguments, found, EVALUATION, inputs.columns)


def _draw_found(path: str, result: Any, data: tuple[Array, Array], found: object) -> None:
    if isinstance(result, crcx.Binary):
        draw(path, "binary", result, *data)
    elif isinstance(found, crcx.Evaluation):
        draw(path, "risk_by_group", found, alpha=levels_of(result))
    else:
        raise ValueError("--plot cannot be used with decisions per group")


def _study(call: Callable[..., Any], arguments: Namespace, inputs: Inputs, options: dict[str, Any]) -> Any:
    options |= {"splits": arguments.splits, "per_class": arguments.per_class}
    with inputs.naming_rows():
        return call(inputs["scores"], inputs["label"], clusters=inputs["clusters"], by=inputs["by"], **options)


def compare(arguments: Namespace) -> None:
    """Validate some levels and rules on the same splits of a labelled file."""
    promises = {rule: _promise(Namespace(**vars(arguments) | {"rule": rule})) for rule in arguments.rule or [None]}
    losses = {rule or arguments.loss: options["loss"] for rule, (_, options) in promises.items()}
    engine, options = next(iter(promises.values()))
    inputs = labelled(arguments, engine)
    found = _study(crcx.compare, arguments, inputs, options | {"loss": losses, "alpha": arguments.alpha})
    draw(arguments.plot, "comparison", found)
    print_facts(arguments, found, "seed", inputs.columns, {"table": columns_of(found)})


def validate(arguments: Namespace) -> None:
    """Split a labelled file again and again, to see the guarantee hold on held-out rows."""
    engine, options = _promise(arguments)
    inputs = labelled(arguments, engine)
    options["alpha"] = alpha_of(arguments, engine, inputs)
    found = _study(crcx.validate, arguments, inputs, options)
    draw(arguments.plot, "validation_risks", found)
    print_facts(arguments, found, VALIDATION, inputs.columns)


def show(arguments: Namespace) -> None:
    """Print the report of a saved calibration, choice, monitor or online threshold."""
    names = f"{CALIBRATION} {FACTS} {CHOICE} risk_bound"
    saved = load(arguments.calibration)
    if isinstance(saved, Result):
        warn_of_all([own.text for own in shortfalls(saved)])
    facts, in_words = record_of(saved)
    if isinstance(saved, crcx.Monitor):
        facts |= alarm_date(saved)
    print_facts(arguments, saved, names, saved_columns(saved), facts, in_words)


def _predict_boxes(arguments: Namespace, result: Any) -> None:
    """The results as they came, each with `crcx_keep`, or with `crcx_bbox` for its grown box."""
    refuse_columns(arguments, reading_of(result)[1])
    if arguments.output and Path(arguments.output).suffix.lower() != ".json":
        raise ValueError("--output must end in .json, for COCO results")
    entries, boxes = read_results(arguments.file, needs_classes=isinstance(result, Mapping))
    sets = result.predict(boxes[:, None])[:, 0]  # a detection's set does not depend on the others of its image
    warn_of_fallbacks(result)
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
