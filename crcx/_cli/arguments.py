"""The commands and their flags."""

import argparse
from collections.abc import Callable
from typing import Any

import crcx
from crcx import _demo
from crcx._cli import commands
from crcx._cli.inputs import LOSSES
from crcx._cli.table import as_label

EXAMPLES = {
    "calibrate": "crcx calibrate scores.csv --label grade --scores 'logit_*' --logits \\\n"
    "      --loss ordinal_divergence --alpha 0.01 --output cal.json",
    "predict": "crcx predict cal.json new.csv --output sets.csv",
    "evaluate": "crcx evaluate cal.json test.csv --by site",
    "validate": "crcx validate scores.csv --label 'has_*' --scores 'score_*' --loss false_negative_rate --alpha 0.1",
    "monitor": "crcx monitor cal.json today.csv --state monitor.json",
    "show": "crcx show cal.json",
    "demo": "crcx demo",
}


def _ignored(text: str) -> Any:
    return float(text) if text.lower() in ("nan", "inf", "-inf") else as_label(text)


def _data(command: Any, saved: bool, labels: bool = True) -> Any:
    command.add_argument("file", help="CSV, TSV or JSONL, perhaps in gzip; xlsx, Parquet, npy or npz; or COCO results")
    default = "; default: those calibrated" if saved else ""
    group = command.add_argument_group("columns (names or patterns such as 'p_*', in any letter case; npy: numbers)")
    group.add_argument("--scores", nargs="+", metavar="COLUMN", help=f"patterns match in natural order{default}")
    group.add_argument("--sample", metavar="COLUMN", help=f"in a long table, each row's query or answer{default}")
    group.add_argument(
        "--item", metavar="COLUMN", help=f"with --sample: each row's document, to count it once{default}"
    )
    if labels:
        group.add_argument(
            "--label",
            "--labels",
            "--annotations",
            nargs="+",
            metavar="COLUMN",
            help=f"the truth; or a second npy file, or COCO annotations{default}",
        )
        group.add_argument(
            "--predicted", nargs="+", metavar="COLUMN", help="makes the label whether this equals --label"
        )
        group.add_argument("--clusters", metavar="COLUMN", help="each row's patient or document")
        command.add_argument("--images", metavar="FILE", help="detection: the ids of the images run on, one a line")
    reading = command.add_argument_group("where the file is ambiguous")
    reading.add_argument("--encoding", help="of a text file, such as cp1251; default: UTF-8, UTF-16 or cp1252")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    reading.add_argument("--sheet", help="the name of the sheet in an xlsx file")
    if saved:
        group.add_argument("--by", metavar="COLUMN", help="each row's group")
        group.add_argument("--ratios", metavar="COLUMN", help="likelihood ratios, for a calibration under shift")
    return group


def _problem(command: Any, required: bool) -> Any:
    loss = command.add_argument_group("loss")
    loss.add_argument("--loss", required=required, choices=LOSSES, metavar="NAME", help=", ".join(LOSSES))
    loss.add_argument("--rule", help="how sets grow: hull, quantile, greedy, cutoff, nonempty, aps, adaptive or top_k")
    loss.add_argument("--classes", nargs="+", metavar="LABEL", help="the labels in column order, unless 0 to K-1")
    loss.add_argument("--order", nargs="+", metavar="LABEL", help="ordinal labels from low to high")
    loss.add_argument("--class-weights", nargs="+", metavar="WEIGHT", help="one for each class, in column order")
    loss.add_argument(
        "--empty", choices=["skip", "zero"], help="for rows with nothing to miss or to flag falsely; default: skip"
    )
    loss.add_argument("--positive", type=as_label, metavar="LABEL", help="the label that counts as 1")
    loss.add_argument("--ignore", type=_ignored, metavar="VALUE", help="a label to set aside; nan for empty cells")
    loss.add_argument(
        "--pooled", type=int, metavar="CAP", help="a share of all items, of which a sample has at most CAP"
    )
    loss.add_argument("--costs", nargs="+", metavar="ROW", help="ordinal_cost: for each true class, such as 0,1,2")
    loss.add_argument("--side", choices=["both", "upper", "lower"], help="interval_miss: which ends are bounded")
    for flag, meaning in (
        ("--under", "ordinal_cost: of one grade too low"),
        ("--over", "ordinal_cost: of one grade too high"),
        ("--power", "ordinal_cost: of the distance in grades"),
        ("--tolerance", "false_claim: the share of kept claims that may be false"),
        ("--overlap", "missed_regions: the share of a region that finds it"),
        ("--iou", "detection: the least overlap of a match; default: 0.5"),
        ("--exceeds", "make alpha the chance that the loss is above this"),
    ):
        loss.add_argument(flag, type=float, metavar="NUMBER", help=meaning)
    for flag, meaning in (
        ("--logits", "the scores are logits, not probabilities"),
        ("--lower-is-better", "the scores are distances"),
        ("--cumulative", "the scores are P(y > k)"),
        ("--quantiles", "interval_miss: the scores are a lower and an upper quantile"),
        ("--scaled", "interval_miss: the last score is a scale"),
    ):
        loss.add_argument(flag, action="store_const", const=True, help=meaning)
    promise = command.add_argument_group("promise")
    promise.add_argument(
        "--alpha", required=required, type=float, help="the risk to allow: between 0 and 1, or in the units of costs"
    )
    promise.add_argument("--delta", type=float, help="ask for risk <= alpha with probability 1 - delta")
    promise.add_argument("--inequality", help="with --delta: binomial, hoeffding_bentkus, hoeffding or betting")
    promise.add_argument("--seed", type=int, help="for whatever shuffles rows; default: a fresh one, reported")
    return promise


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(prog="crcx", description="Exact conformal risk control on files of scores.")
    main.add_argument("--version", action="version", version=crcx.__version__)
    choices = main.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[..., None], saved: bool = False, plot: str = "") -> argparse.ArgumentParser:
        made = choices.add_parser(
            run.__name__,
            help=run.__doc__,
            description=run.__doc__,
            epilog=f"example:\n  {EXAMPLES[run.__name__]}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        made.set_defaults(run=run, refuse=made.error, status=0)
        if saved:
            made.add_argument("calibration", help="the file that calibrate --output wrote")
        if run is not _demo.demo:
            made.add_argument("--json", action="store_true", help="print JSON in place of text")
        if plot:
            made.add_argument("--plot", metavar="PICTURE", help=f"draw {plot} into a png, svg or pdf file")
        return made

    calibrate = command(commands.calibrate, plot="the risk curve, the risk of each group or class, or the decisions")
    calibrate.add_argument("--output", "-o", metavar="FILE", help="save the calibration, which crcx.load opens too")
    columns = _data(calibrate, saved=False)
    promise = _problem(calibrate, required=False)
    columns.add_argument("--by", metavar="COLUMN", help="calibrate within each group")
    columns.add_argument("--weights", metavar="COLUMN", help="weights in [0, 1], for drift")
    promise.add_argument("--per-class", action="store_true", help="give each class its own threshold")
    promise.add_argument("--starts", nargs="+", type=float, metavar="SCORE", help="selective_risk: where to test from")

    targets = calibrate.add_argument_group(
        "yes-or-no decisions, in place of --loss and --alpha: one, or one of each pair"
    )
    for name, meaning in (
        ("recall", "of the positives, the share not called negative; or"),
        ("npv", "of the cases called negative, the share that are; needs --delta"),
        ("specificity", "of the negatives, the share not called positive; or"),
        ("precision", "of the cases called positive, the share that are; needs --delta"),
    ):
        targets.add_argument(f"--{name}", type=float, metavar="SHARE", help=meaning)
    predict = command(commands.predict, saved=True)
    predict.add_argument(
        "--output", "-o", metavar="FILE", help="csv, tsv, jsonl, xlsx, parquet or npy; default: print CSV"
    )
    _data(predict, saved=True, labels=False)

    _data(command(commands.evaluate, saved=True, plot="the risk of each group or class, or the decisions"), saved=True)

    validate = command(commands.validate, plot="the histogram of risks")
    _data(validate, saved=False)
    _problem(validate, required=True).add_argument("--splits", type=int, default=100, help="default: 100")

    monitor = command(commands.monitor, saved=True, plot="the running risk and the evidence")
    _data(monitor, saved=True)
    monitor.add_argument("--state", required=True, metavar="FILE", help="made by the first run, and carried on from")
    monitor.add_argument("--limit", type=float, help="the risk to watch for; default: what the calibration allows")
    monitor.add_argument("--delta", type=float, help="the chance of ever raising a false alarm; default: 0.05")

    command(commands.show, saved=True)
    command(_demo.demo)
    return main
