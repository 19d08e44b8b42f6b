"""The commands and their flags."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import NoReturn

import crcx
from crcx import _demo
from crcx._cli import choosing, commands
from crcx._cli.loss_flags import Flags, add_loss_flags, add_parameter_flags
from crcx._cli.monitor import monitor as watch
from crcx._cli.times import duration, time_format
from crcx._cli.verify import verify as repeat
from crcx._guarantees.fit import NAMED_STARTS, by_inequality
from crcx._guarantees.inequalities import P_VALUES
from crcx._input.checks import between
from crcx._methods.choose import METHODS

WRITTEN = "csv, tsv, jsonl, xlsx, parquet or npy; default: print CSV"
EXAMPLES = {
    "calibrate": "crcx calibrate scores.csv --label grade --scores 'logit_*' --logits \\\n"
    "      --loss ordinal_divergence --alpha 0.01 --output cal.json",
    "predict": "crcx predict cal.json new.csv --output sets.csv",
    "evaluate": "crcx evaluate cal.json test.csv --by site",
    "validate": "crcx validate scores.csv --label 'has_*' --scores 'score_*' --loss false_negative_rate --alpha 0.1",
    "compare": "crcx compare scores.csv --label grade --scores 'logit_*' --logits --loss ordinal_weighted \\\n"
    "      --rule hull greedy --alpha 0.05 0.1 0.2",
    "monitor": "crcx monitor cal.json log.csv --state monitor.json --time predicted_at --wait 1d",
    "choose": "crcx choose runs.csv --sample question --configuration prompt \\\n"
    "      --risk wrong=0.1 refused=0.05 --cost price --delta 0.1",
    "select": "crcx select measured.csv candidates.csv --scores score --label hit --fdr 0.1 --output shortlist.csv",
    "verify": "crcx verify cal.json scores.csv",
    "show": "crcx show cal.json",
    "demo": "crcx demo",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, which would bury it."""
        self.exit(2, f"crcx: error: {' '.join(message.split())}. See {self.prog} --help.\n")


def _pair(pattern: str, kind: Callable[[str], object], example: str) -> Callable[[str], tuple[str, object]]:
    """The type of a flag that takes NAME=VALUE, which are the two groups of the pattern."""

    def parse(text: str) -> tuple[str, object]:
        if found := re.fullmatch(pattern, text, re.DOTALL):
            with suppress(ValueError):
                return found[1] or "", kind(found[2])
        raise argparse.ArgumentTypeError(f"{text!r} is not {example}")

    return parse


def _complement(share: str) -> float:
    """As it was typed: in floats, 1 - 0.9 is below 0.1."""
    return float(1 - Decimal(repr(between(float(share), "share"))))


def _reading(command: argparse.ArgumentParser) -> None:
    reading = command.add_argument_group("where the file is ambiguous")
    reading.add_argument("--encoding", help="of a text file, such as cp1251; default: UTF-8, UTF-16 or cp1252")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    reading.add_argument("--sheet", help="the name of the sheet in an xlsx file")


def _metadata(command: argparse.ArgumentParser) -> None:
    meaning = "text to keep in the saved file, such as a model's id; may be repeated"
    command.add_argument(
        "--metadata",
        action="append",
        type=_pair("([^=]+)=(.*)", str, "a key and its value, such as model=v7"),
        metavar="KEY=VALUE",
        help=meaning,
    )


def _data(command: argparse.ArgumentParser, saved: bool, labels: bool = True) -> Flags:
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
            "--annotations",
            nargs="+",
            metavar="COLUMN",
            help=f"the truth; or a second npy file, or COCO annotations{default}",
        )
        group.add_argument(
            "--predicted", nargs="+", metavar="COLUMN", help="makes the label whether this equals --label"
        )
        group.add_argument(
            "--clusters", action="append", metavar="COLUMN", help="each row's patient or document; may be repeated"
        )
        command.add_argument("--images", metavar="FILE", help="detection: the ids of the images run on, one a line")
    _reading(command)
    meaning = "each row's group" if saved else "make the promise within each group"
    group.add_argument("--by", action="append", metavar="COLUMN", help=f"{meaning}; may be repeated")
    if saved:
        group.add_argument("--ratios", metavar="COLUMN", help="likelihood ratios, for a calibration under shift")
    return group


def _start(text: str) -> float | str:
    return text if text in NAMED_STARTS else float(text)


def _problem(command: argparse.ArgumentParser, required: bool, compares: bool = False) -> Flags:
    add_loss_flags(command, required, several=["rule"] if compares else [])
    promise = command.add_argument_group("promise")
    meaning = "the risk to allow: between 0 and 1, or in the units of costs; or NAME=ALPHA for each class or group"
    kind, meaning = (
        (float, "the levels of risk to try")
        if compares
        else (_pair("(?:(.*)=)?(.*)", float, "a level, such as 0.1 or severe=0.02"), meaning)
    )
    promise.add_argument("--alpha", required=required, nargs="+", action="extend", type=kind, help=meaning)
    promise.add_argument("--per-class", action="store_true", help="give each class its own threshold")
    promise.add_argument("--bands", nargs="+", metavar="BAND", help="classes that share one, such as 0 1,2 3,4")
    promise.add_argument("--delta", type=float, help="ask for risk <= alpha with probability 1 - delta")
    promise.add_argument("--inequality", help=f"with --delta: {', '.join(by_inequality())}")
    promise.add_argument("--seed", type=int, help="for whatever shuffles rows; default: a fresh one, reported")
    promise.add_argument("--starts", nargs="+", type=_start, metavar="SCORE", help="where a walk tests from, or ladder")
    return promise


def _choose(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", help="a table with a row for each run of a configuration on a sample")
    command.add_argument("--output", "-o", metavar="FILE", help="save the choice, which crcx.load opens too")
    _metadata(command)
    columns = command.add_argument_group("columns (each but --cost may be repeated)")
    columns.add_argument("--sample", required=True, action="append", metavar="COLUMN", help="each row's test case")
    columns.add_argument("--configuration", required=True, action="append", metavar="COLUMN", help="what was run")
    for flag, kind, form, meaning in (
        (
            "--risk",
            _pair("(.+)=(.*)", float, "a column and its limit, such as wrong=0.1"),
            "COLUMN=ALPHA",
            "a column in which 1 or TRUE is bad, and its greatest mean",
        ),
        (
            "--success",
            _pair("(.+)=(.*)", _complement, "a column and a share between 0 and 1, such as right=0.9"),
            "COLUMN=SHARE",
            "one in which that is good, and its least mean",
        ),
        (
            "--counted",
            _pair("([^=]+)=(.+)", str, "a risk and a column, such as wrong=answered"),
            "RISK=COLUMN",
            "take such a mean only where this column is TRUE",
        ),
    ):
        columns.add_argument(flag, nargs="+", action="extend", default=[], type=kind, metavar=form, help=meaning)
    columns.add_argument(
        "--cost", nargs=1, metavar="COLUMN", help="of each run; default: the order of first appearance"
    )
    columns.add_argument("--clusters", action="append", metavar="COLUMN", help="each sample's patient or document")
    promise = command.add_argument_group("promise")
    promise.add_argument("--delta", required=True, type=float, help="the chance that a certified one breaks a limit")
    promise.add_argument("--method", choices=METHODS, default=METHODS[0], help="pareto suits many configurations")
    promise.add_argument("--inequality", choices=P_VALUES, help="default: binomial for TRUE and FALSE or 0 and 1")
    promise.add_argument("--seed", type=int, help="for pareto; default: a fresh one, reported")
    _reading(command)


def _select(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="labelled", help="a table of scores and labels")
    command.add_argument("new", help="a table of candidates, with the same column of scores")
    command.add_argument("--fdr", required=True, type=float, help="the share of false picks to allow, on average")
    command.add_argument("--output", "-o", metavar="FILE", help=WRITTEN)
    columns = command.add_argument_group("columns and labels")
    columns.add_argument("--scores", nargs=1, metavar="COLUMN", help="in both files")
    columns.add_argument("--label", nargs=1, metavar="COLUMN", help="in the labelled file")
    columns.add_argument("--predicted", nargs=1, metavar="COLUMN", help="makes the label whether this equals --label")
    add_parameter_flags(columns, ["positive", "ignore", "lower_is_better"])
    _reading(command)


def parser() -> argparse.ArgumentParser:
    main = Parser(prog="crcx", description="Exact conformal risk control on files of scores.")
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
        made.set_defaults(run=run, refuse=made.error, status=0, strict=False)
        if saved:
            made.add_argument("calibration", help="the file that calibrate --output wrote")
        if run is not _demo.demo:
            made.add_argument("--json", action="store_true", help="print JSON in place of text")
            made.add_argument(
                "--strict", action="store_true", help="fail on a warning about the promise; write nothing"
            )
        if plot:
            made.add_argument("--plot", metavar="PICTURE", help=f"draw {plot} into a png, svg or pdf file")
        return made

    calibrate = command(commands.calibrate, plot="the risk curve, the risk of each group or class, or the decisions")
    calibrate.add_argument("--output", "-o", metavar="FILE", help="save the calibration, which crcx.load opens too")
    _metadata(calibrate)
    columns = _data(calibrate, saved=False)
    _problem(calibrate, required=False)
    columns.add_argument("--weights", metavar="COLUMN", help="weights in [0, 1], for drift")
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
    predict.add_argument("--output", "-o", metavar="FILE", help=WRITTEN)
    _data(predict, saved=True, labels=False)

    _data(command(commands.evaluate, saved=True, plot="the risk of each group or class, or the decisions"), saved=True)

    for run, plot in ((commands.validate, "the histogram of risks"), (commands.compare, "risk and set size by alpha")):
        _data(study := command(run, plot=plot), saved=False)
        promise = _problem(study, required=True, compares=run is commands.compare)
        promise.add_argument("--splits", type=int, default=100, help="default: 100")

    monitor = command(watch, saved=True, plot="the running risk and the evidence")
    _data(monitor, saved=True)
    monitor.add_argument("--state", required=True, metavar="FILE", help="made by the first run, and carried on from")
    _metadata(monitor)
    monitor.add_argument("--limit", type=float, help="the risk to watch for; default: what the calibration allows")
    monitor.add_argument("--delta", type=float, help="the chance of ever raising a false alarm; default: 0.05")
    monitor.add_argument("--seed", type=int, help="shuffles a file's or a time's rows; default: a fresh one, kept")

    log = monitor.add_argument_group("a log: all predictions so far, in any order, with labels that may still be empty")
    log.add_argument("--time", metavar="COLUMN", help="when each row was predicted: a date, a timestamp or a number")
    log.add_argument(
        "--time-format", type=time_format, metavar="FORMAT", help="where that is unclear, such as '%%d/%%m/%%y %%H:%%M'"
    )
    log.add_argument(
        "--wait",
        type=duration,
        metavar="DURATION",
        help="hold back what is this near the newest time: 30min, 12h, 7d or 2w; or a number, if the times are",
    )

    _choose(command(choosing.choose, plot="each configuration's risks against its cost"))
    _select(command(choosing.select))

    verify = _data(command(repeat, saved=True), saved=True)
    verify.add_argument("--weights", metavar="COLUMN", help="weights for drift; default: those calibrated")

    command(commands.show, saved=True)
    command(_demo.demo)
    return main
