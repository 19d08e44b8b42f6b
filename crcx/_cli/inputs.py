"""From flags, files and a saved calibration to a loss and its arrays."""

import dataclasses
import inspect
import json
import re
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx import CalibrationWarning, Loss, Samples, losses
from crcx._cli.columns import check_class_order, check_model_order, check_pairing, numbered_from_one
from crcx._cli.reading import Archive, as_utf8, load_array, read, text_bytes
from crcx._cli.table import Request, Table, as_code, as_label, as_text, parse
from crcx._support import folded, replacing
from crcx.losses import SelectiveRisk

LOSSES: dict[str, Any] = {
    re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): kind
    for name, kind in sorted(vars(losses).items())
    # A tree does not fit in a flag, and --exceeds goes round any loss.
    if dataclasses.is_dataclass(kind) and kind not in (losses.HierarchicalDistance, losses.Exceeds)
}
FLAGS = ("scores", "label", "predicted", "sample", "item", "by", "clusters", "weights", "ratios")
DETECTION = (losses.MissedObjects, losses.FalseDetections, losses.BoxMiss)
TARGETS = ("recall", "specificity", "precision", "npv")
OTHER_PROMISES = (
    "loss",
    "alpha",
    "inequality",
    "seed",
    "by",
    "weights",
    "per_class",
    "starts",
    "sample",
    "item",
    "exceeds",
)

LOSS_FLAGS = {field.name for loss in LOSSES.values() for field in dataclasses.fields(loss)}


def make_loss(arguments: Namespace) -> Loss:
    kind = LOSSES[arguments.loss]
    given = {name: getattr(arguments, name) for name in LOSS_FLAGS if getattr(arguments, name, None) is not None}
    if unfit := set(given) - {field.name for field in dataclasses.fields(kind)}:
        raise ValueError(f"--{min(unfit).replace('_', '-')} does not apply to {arguments.loss}")
    loss = kind(**{name: _listed(name, value) if isinstance(value, list) else value for name, value in given.items()})
    return loss if arguments.exceeds is None else losses.Exceeds(loss, arguments.exceeds)


def extra_flags(result: Any) -> list[str]:
    """What `predict` takes beside the scores: by, or ratios."""
    return [name for name in inspect.signature(result.predict).parameters if name in ("by", "ratios")]


def innermost(loss: Any) -> Any:
    """The loss that reads the scores and forms the sets."""
    return innermost(loss.loss) if isinstance(loss, losses.Exceeds) else loss


def _listed(name: str, words: list[str]) -> list[Any]:
    """Labels are numbers only if all are spelled as such, so that 010 stays 010."""
    if name == "costs":
        return [_listed("class_weights", [row]) for row in words]
    texts = [word.strip() for word in (words[0].split(",") if len(words) == 1 else words)]
    numbers = list(map(as_label, texts))
    return numbers if name == "class_weights" or list(map(as_text, numbers)) == texts else texts


def _specs(arguments: Namespace, needed: list[str], saved: dict[str, list[str]]) -> dict[str, list[str]]:
    """What each flag names: as given, or else as it was when calibrating."""
    specs = {"scores": [arguments.file]} if arguments.file.lower().endswith(".npy") else {}
    remembered = [*needed, "sample", "item", *(["predicted"] if "label" in needed else [])]
    for flag in FLAGS:
        spec = getattr(arguments, flag, None)
        if spec is None and flag in remembered:
            spec = saved.get(flag)
        if spec:
            specs[flag] = [spec] if isinstance(spec, str) else spec
        elif flag in needed and flag not in specs:
            raise ValueError(f"--{flag} is needed, to say which columns of {arguments.file} to use")
    return specs


def _check_fit(specs: dict[str, list[str]], loss: Any) -> None:
    if "sample" in specs and (hasattr(loss, "classes") or isinstance(loss, losses.Cascade)):
        raise ValueError(
            "--sample is for losses whose samples have items. For rows that share a patient, use --clusters."
        )
    if "item" in specs and ("sample" not in specs or isinstance(loss, (losses.IntervalMiss, losses.SelectiveRisk))):
        raise ValueError("--item needs --sample, and a loss that keeps the best of a sample's scored items")
    takes_right = isinstance(loss, losses.Cascade) or getattr(loss, "positive", "") is None
    if "predicted" in specs and not takes_right:
        raise ValueError(
            "--predicted makes the label 'is right', so it needs a loss on yes-or-no labels, and no --positive"
        )


def _are_one_number(text: str, other: str, mark: str) -> bool:
    number = parse(text, mark)
    return number is not None and number == parse(other, mark)


def _is_right(true: Any, predicted: Any, mark: str) -> Any:
    if true.shape not in (predicted.shape, (len(predicted), 1)):
        raise ValueError("--label must name one column, or as many as --predicted")
    true, predicted = np.broadcast_arrays(_as_codes(true), _as_codes(predicted))
    right = true == predicted
    wrong = Counter(zip(true[~right].tolist(), predicted[~right].tolist(), strict=True))
    if alike := [pair for pair in wrong if _are_one_number(*pair, mark)]:
        warnings.warn(
            f"{sum(wrong[pair] for pair in alike):,} pairs of --label and --predicted are equal only as numbers, such "
            f"as {alike[0][0]!r} and {alike[0][1]!r}. They count as wrong. If they are right, spell them alike.",
            CalibrationWarning,
            stacklevel=1,
        )
    if not right.any() and set(true.ravel().tolist()).isdisjoint(predicted.ravel().tolist()):
        raise ValueError("--predicted and --label share no class. They must be spelled in the same way.")
    return right


def _as_codes(labels: Any) -> Any:
    """A table's are codes already."""
    if labels.dtype == object:
        return labels
    values, places = np.unique(labels, return_inverse=True)
    if (values != values).any():
        raise ValueError("--label or --predicted has a NaN. Give the row a class, or remove it.")
    return np.array([as_code(value) for value in values.tolist()], object)[places]


class Inputs:
    """The arrays that the flags name: columns of one file, arrays of an npz file, or whole npy files."""

    def __init__(
        self, arguments: Namespace, loss: Any, needed: list[str], saved: dict[str, list[str]], as_typed: bool = False
    ) -> None:
        specs = _specs(arguments, needed, saved)
        loss = innermost(loss)
        self.loss = loss
        self.compares = "predicted" in specs
        self.on_classes = hasattr(loss, "classes")
        self.band = 2 if getattr(loss, "quantiles", False) else 1  # score columns for one output
        self.band += 1 if getattr(loss, "scaled", False) else 0
        _check_fit(specs, loss)
        if getattr(arguments, "images", None):
            raise ValueError("--images is for the detection losses, on COCO's files")
        files = {flag: spec[0] for flag, spec in specs.items() if spec[0].lower().endswith(".npy")}
        wanted = {flag: spec for flag, spec in specs.items() if flag not in files}
        repeats = getattr(loss, "scaled", False)
        self.arrays: dict[str, Any] = {}
        self.table: Table | None = None
        self.columns: dict[str, list[str]] = {}
        if arguments.file.lower().endswith(".npz"):
            archive = Archive(arguments.file, wanted, repeats)
            self.arrays, self.columns = archive.arrays, archive.names
        elif wanted:
            if files.pop("scores", None):  # other flags name some of the array's columns; the rest are scores
                wanted["scores"] = ["*"]
            named = self.on_classes or "predicted" in specs or getattr(loss, "positive", None) is not None
            numeric = {"scores", "weights", "ratios"} if named else {"scores", "weights", "ratios", "label"}
            request = Request(
                wanted, numeric, arguments.encoding, arguments.decimal, arguments.sheet, as_typed, repeats
            )
            self.table = read(arguments.file, request)
            self.columns = {flag: self.table.column_names(flag) for flag in wanted}
            self._check_order(self.table.places["scores"], wanted)
        self.arrays |= {flag: load_array(path) for flag, path in files.items()}
        self.has_lists = self.table is not None and self.table.holds_lists("scores")
        self.item_rows: Any = None
        self.item_of: Any = None
        if "item" in specs and not self.has_lists:
            self.item_rows, self.item_of = self._number_items()
        self.samples = self._gathered(specs, saved, named=bool(arguments.sample))

    def _number_items(self) -> tuple[Any, Any]:
        """The first row of each item of each sample, in the file's order; and each row's item."""
        sample, item = (np.unique(self._column(flag), return_inverse=True)[1].ravel() for flag in ("sample", "item"))
        _, firsts, places = np.unique(sample * len(item) + item, return_index=True, return_inverse=True)
        return np.unique(firsts[places], return_inverse=True)

    def _of_each_item(self, flag: str, column: Any) -> Any:
        """An item's best score, or the value that its rows share."""
        if self.item_of is None:
            return column
        if len(column) != len(self.item_of):
            raise ValueError(f"--{flag} has {len(column):,} rows, but --item has {len(self.item_of):,}")
        values = column[self.item_rows]
        if flag == "scores":
            best = np.minimum if getattr(self.loss, "lower_is_better", False) else np.maximum
            best.at(values, self.item_of, column)
            return values
        shared = values[self.item_of]
        if (differs := (column != shared) & ((column == column) | (shared == shared))).any():
            row = int(np.argwhere(differs)[0, 0])
            where = self.table.where(row) if self.table else f"row {row}"
            raise ValueError(f"{where}: --{flag} is not the same as in an earlier row of this item")
        return values

    def join(self, sets: Any) -> Any:
        """What `predict` gave, with an entry for each row of the file."""
        sets = sets if self.samples is None else self.samples.join(sets)
        return sets if self.item_of is None else sets[self.item_of]

    def _gathered(self, specs: dict[str, list[str]], saved: dict[str, list[str]], named: bool) -> Samples | None:
        """`named` says that --sample was given, and not only remembered."""
        if self.has_lists:
            if named:
                raise ValueError("the scores are lists, which are samples as they stand: leave out --sample")
            if not self.on_classes:
                self.columns["sample"] = []  # so that a long table is not later taken row by row
            return None
        if "sample" in specs:
            return Samples(self._of_each_item("sample", self._column("sample")))
        if "sample" in saved and self.table is not None:
            raise ValueError("this was calibrated by sample: name the column of each row's sample with --sample")
        return None

    def _check_order(self, places: list[int], specs: dict[str, list[str]]) -> None:
        scores = self.columns["scores"]
        classes = getattr(self.loss, "classes", None) or []
        check_pairing(scores, classes, "classes")
        check_pairing(scores, self.columns.get("label", []), "label")
        if self.on_classes or self.band > 1:
            check_class_order(scores, places, specs["scores"], classes)
        if isinstance(self.loss, losses.Cascade):
            for flag, names in self.columns.items():
                check_model_order(names, specs[flag], flag)

    def __getitem__(self, flag: str) -> Any:
        """With one entry for each sample, or None if the flag is not given."""
        column = self._column(flag)
        if flag == "label" and (predicted := self._column("predicted")) is not None:
            column = _is_right(column, predicted, (self.table and self.table.mark) or ".")
        if column is None or self.samples is None:
            return column
        column = self._of_each_item(flag, column)
        if flag in ("scores", "label"):
            return self.samples.split(column)
        try:
            return self.samples.first(column)
        except ValueError as error:
            raise self._placed(error, flag, by_sample=False) from None

    def _column(self, flag: str) -> Any:
        """With one entry for each row of the file."""
        table = self.table
        if flag in self.arrays or table is None or flag not in table.places:
            return self.arrays.get(flag)
        if flag in ("by", "clusters", "sample", "item"):
            return table.names(flag)
        if table.holds_lists(flag):
            return table.lists(flag)
        if flag == "label" and self.on_classes:
            return self._class_labels(table)
        ignore = getattr(self.loss, "ignore", None)
        is_label = flag in ("label", "predicted")
        if is_label and self.compares:
            values = table.codes(flag)
        elif is_label and getattr(self.loss, "positive", None) is not None:
            values = table.keys(flag, gaps=ignore != ignore)
        else:
            truth = is_label and not isinstance(self.loss, losses.IntervalMiss)
            values = table.numbers(flag, truth=truth, gaps=is_label and ignore != ignore)
        if flag == "scores" and self.band > 1:
            if values.shape[1] % self.band:
                raise ValueError(f"--scores must name {self.band} columns for each output, not {values.shape[1]}")
            values = values.reshape(len(values), -1, self.band)
        single = values.shape[1] == 1 and isinstance(self.loss, (losses.IntervalMiss, losses.SelectiveRisk))
        return values[:, 0] if single else values

    def _class_labels(self, table: Table) -> Any:
        count = len(self.columns["scores"]) + (1 if getattr(self.loss, "cumulative", False) else 0)
        if len(table.places["label"]) == count > 1:
            return np.array(self.loss.classes or range(count), object)[table.one_hot("label")]
        labels = table.labels("label", self.loss.classes)
        stated = any(getattr(self.loss, name, None) for name in ("classes", "order", "cumulative"))
        if not stated and numbered_from_one(self.columns["scores"]) and not (labels == 0).any():
            raise ValueError("the columns are numbered from 1, and no label is 0. List their labels with --classes.")
        return labels

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Errors of the library count rows from 0. Here they get the file's own numbers."""
        try:
            yield
        except ValueError as error:
            raise self._placed(error, getattr(error, "argument", ""), self.samples is not None) from None

    def _placed(self, error: Any, argument: str, by_sample: bool) -> ValueError:
        if self.table is None or not hasattr(error, "row"):
            return error
        rows = np.arange(len(self.table.cells)) if self.item_rows is None else self.item_rows
        if by_sample and self.samples is not None:
            first = self.samples.split(rows)[error.row][0]
            where = f"{self.table.where(first)} or another of the sample {self.samples.ids[error.row]!r}"
        else:
            where = self.table.where(rows[error.row])
        names = self.columns.get({"labels": "label"}.get(argument, argument), [])
        if names:
            where += f", columns {names[0]!r} to {names[-1]!r}" if len(names) > 1 else f", column {names[0]!r}"
        return ValueError(f"{where}: {error.problem}")


def reads_boxes(loss: Any) -> bool:
    return isinstance(innermost(loss), DETECTION)


def _refuse_columns(arguments: Namespace) -> None:
    for flag in FLAGS:
        if flag != "label" and getattr(arguments, flag, None):
            raise ValueError(f"--{flag} names a column, and COCO's files have none. Use crcx.read_coco in Python.")


def _image_ids(arguments: Namespace) -> list[str] | None:
    if arguments.images is None:
        return None
    text = as_utf8(text_bytes(arguments.images), arguments.encoding)[0].decode()
    return [line.strip() for line in text.splitlines() if line.strip()]


class Scenes:
    """Stands in for `Inputs`."""

    def __init__(self, arguments: Namespace) -> None:
        _refuse_columns(arguments)
        if len(arguments.label or ()) != 1:
            raise ValueError(
                f"--annotations must name the one COCO file that goes with the results in {arguments.file}"
            )
        self.columns: dict[str, list[str]] = {}
        scores, labels = crcx.read_coco(arguments.file, arguments.label[0], images=_image_ids(arguments))
        self.arrays = {"scores": scores, "label": labels}

    def __getitem__(self, flag: str) -> Any:
        return self.arrays.get(flag)

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        yield  # read_coco has checked every box, and named its image


def targets(arguments: Namespace) -> dict[str, float]:
    return {name: level for name in TARGETS if (level := getattr(arguments, name, None)) is not None}


def is_binary(result: Any) -> bool:
    return hasattr(result, "upper")


def reading_loss(positive: Any) -> crcx.Loss:
    """A loss whose columns are read as a binary decision's are: one score, and one yes-or-no label."""
    return SelectiveRisk(positive=positive)


def save(result: Any, path: str, **fields: Any) -> None:
    """With fields of the command line's own."""
    with replacing(path) as draft:
        result.save(draft)
        draft.write_text(json.dumps(json.loads(draft.read_bytes()) | fields, indent=1) + "\n")


def load_calibration(path: str) -> Any:
    result = crcx.load(path)
    if hasattr(result, "update"):
        raise ValueError(f"{path} holds a monitor or an online threshold, not a calibration. crcx show prints it.")
    return result


def saved_columns(path: str) -> dict[str, list[str]]:
    record = json.loads(Path(path).read_bytes())
    columns = record.get("columns", {})
    if not isinstance(columns, dict) or not all(
        flag in FLAGS and isinstance(names, list) and all(isinstance(name, str) for name in names)
        for flag, names in columns.items()
    ):
        raise ValueError(f"cannot load {path}: the field columns is damaged")
    by_sample = record.get("members", [record])[0].get("inputs", {}).get("by_sample")
    return {"sample": [], **columns} if by_sample else columns


def inputs_for(
    arguments: Namespace, result: Any, needed: list[str], as_typed: bool = False, breaks_down: bool = False
) -> Any:
    """With `breaks_down`, --by may name groups that the calibration does not have."""
    if is_binary(result):
        loss = reading_loss(result.positive if isinstance(result.positive, str) else None)
    else:
        loss = result.loss
    if loss is None:
        raise ValueError(f"{arguments.calibration} came from StepLosses, so it has no loss to form sets with")
    if reads_boxes(loss):
        return Scenes(arguments)
    flags = extra_flags(result)
    saved = saved_columns(arguments.calibration)
    breaks_down = breaks_down and "by" in inspect.signature(result.evaluate).parameters
    allowed = [*flags, "by"] if breaks_down else flags
    for flag in ("ratios", "by"):
        if flag not in allowed and getattr(arguments, flag):
            raise ValueError(f"--{flag} does not apply to this calibration")
    inputs = Inputs(arguments, loss, needed + flags, saved, as_typed)
    given, calibrated = (list(map(folded, columns.get("scores", []))) for columns in (inputs.columns, saved))
    if given != calibrated and sorted(given) == sorted(calibrated):
        raise ValueError(f"the score columns were calibrated in another order: {', '.join(saved['scores'])}")
    if "label" in needed and saved.get("clusters") and not arguments.clusters:
        note = f"the promise is for the mean over clusters. To measure that, pass --clusters {saved['clusters'][0]}"
        warnings.warn(note, stacklevel=1)
    return inputs


def extras(result: Any, inputs: Any) -> list[Any]:
    if isinstance(inputs, Scenes) and extra_flags(result):
        raise ValueError("COCO's results have no column for groups or ratios. Use evaluate in Python.")
    if extra_flags(result) != ["by"]:
        return [inputs[flag] for flag in extra_flags(result)]
    groups = {as_text(group): group for group in result}  # those saved from Python may be numbers
    names = list(map(as_text, inputs["by"].tolist()))
    if groups.keys().isdisjoint(names):
        raise ValueError(
            f"--by must name the groups that were calibrated, such as {next(iter(groups))!r}: none is there"
        )
    return [np.array([groups.get(name, name) for name in names], object)]
