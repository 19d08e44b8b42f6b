"""From flags and files to the arrays that a loss reads."""

import copy
import math
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from crcx import CalibrationWarning, Samples
from crcx._cli.cells import AMONG_NAMES, BLANKS, BLANKS_OF, MISSING, Blanks, as_code, is_value, parse
from crcx._cli.columns import FLAGS, check_class_order, check_model_order, check_pairing, numbered_from_one
from crcx._cli.reading import Archive, load_array, read
from crcx._cli.record import READING
from crcx._cli.table import Request, Table
from crcx._input.arrays import Array
from crcx._input.keys import Key, encode
from crcx._input.labels import Coding, among, listed
from crcx._results.decisions import Decisions
from crcx._solver.engine import Engine
from crcx._support import folded


def _specs(arguments: Namespace, needed: list[str], saved: dict[str, list[str]]) -> dict[str, list[str]]:
    """What each flag names: as given, or else as it was when calibrating."""
    specs = {"scores": [arguments.file]} if arguments.file.lower().endswith(".npy") else {}
    remembered = [*needed, "sample", "item", *(["predicted"] if "label" in needed else [])]
    for flag in FLAGS:
        spec = getattr(arguments, flag, None)
        if spec is None and flag in remembered:
            spec = saved.get(flag)
        if spec and spec != [""]:
            specs[flag] = [spec] if isinstance(spec, str) else spec
        elif flag in needed and flag not in specs:
            raise ValueError(f"--{flag} is needed, to say which columns of {arguments.file} to use")
    return specs


def _check_fit(specs: dict[str, list[str]], engine: Engine, on_classes: bool) -> None:
    if "sample" in specs and engine.fixed_shape:
        raise ValueError(
            "--sample is for losses whose samples have items. For rows that share a patient, use --clusters."
        )
    if "item" in specs and ("sample" not in specs or engine.reads != "items"):
        raise ValueError("--item needs --sample, and a loss that keeps the best of a sample's scored items")
    coding = None if on_classes else engine.coding
    if "predicted" in specs and (coding is None or coding.positive not in (None, 1) or coding.ignore is not None):
        raise ValueError(
            "--predicted makes the label 'is right', so it needs a loss on yes-or-no labels, and no --positive "
            "or --ignore"
        )
    for flag, spec in specs.items():
        if len(spec) > 1 and any(name.lower().endswith(".npy") for name in spec):
            raise ValueError(f"--{flag} takes one npy file, or columns")


def _has_named_labels(coding: Coding | None) -> bool:
    """Otherwise they are read as numbers, which TRUE and yes are too."""
    if coding is None or isinstance(coding.positive, dict):
        return False
    return coding.positive not in (None, 1) or any(isinstance(label, str) for label in listed(coding.ignore))


def _are_one_number(text: str, other: str, mark: str) -> bool:
    number = parse(text, mark)
    return number is not None and number == parse(other, mark)


def _is_right(true: Any, predicted: Any, mark: str) -> Any:
    true, predicted = _as_codes(true, "label"), _as_codes(predicted, "predicted")
    if true.shape not in (predicted.shape, (len(predicted), 1)):
        raise ValueError("--label must name one column, or as many as --predicted")
    true, predicted = np.broadcast_arrays(true, predicted)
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


def _as_codes(labels: Array, flag: str) -> Array:
    values, places = encode(labels.ravel(), flag, labels.size)
    return np.array([as_code(value) for value in values], object)[places].reshape(labels.shape)


class Inputs:
    """The arrays that the flags name: columns of one file, arrays of an npz file, or whole npy files."""

    table: Table | None = None
    item_rows: Any = None
    item_of: Any = None
    on_classes = by_item = by_sample = False
    samples: Samples | None = None

    def __init__(
        self,
        arguments: Namespace,
        engine: Engine,
        needed: list[str],
        saved: dict[str, list[str]],
        as_typed: bool = False,
        negatives: Sequence[Key] = (),
        optional: Sequence[str] = (),
    ) -> None:
        """`negatives` were calibrated as such. The saved columns of the `optional` flags may be absent."""
        specs = _specs(arguments, needed, saved)
        self.engine = engine
        self.compares = "predicted" in specs
        self.on_classes = engine.reads == "classes"
        _check_fit(specs, engine, self.on_classes)
        if getattr(arguments, "images", None):
            raise ValueError("--images is for the detection losses, on COCO's files")
        files = {flag: spec[0] for flag, spec in specs.items() if spec[0].lower().endswith(".npy")}
        wanted = {flag: spec for flag, spec in specs.items() if flag not in files}
        named = self.on_classes or self.compares or _has_named_labels(engine.coding)
        request = Request(
            wanted,
            numeric={"scores", "weights", "ratios"} if named else {"scores", "weights", "ratios", "label"},
            **{name: getattr(arguments, name) for name in READING},
            as_typed=as_typed,
            repeats=getattr(engine.loss, "scaled", False),
            optional={flag: saved[flag] for flag in optional if saved.get(flag) and getattr(arguments, flag) is None},
        )
        self.arrays: dict[str, Any] = {}
        self.columns: dict[str, list[str]] = {}
        if arguments.file.lower().endswith(".npz"):
            archive = Archive(arguments.file, request)
            self.arrays, self.columns = archive.arrays, archive.names
        elif wanted:
            if files.pop("scores", None):  # other flags name some of the array's columns; the rest are scores
                wanted["scores"] = ["*"]
            self.table = read(arguments.file, request)
            self.columns = {flag: self.table.column_names(flag) for flag in FLAGS if flag in self.table.places}
            self._check_order(self.table.places["scores"], wanted)
        self.paths = {"file": arguments.file} | {flag: path for flag, path in files.items() if path != arguments.file}
        self.arrays |= {flag: load_array(path) for flag, path in files.items()}
        self.blanks = self._blank_labels(arguments, negatives)
        blanks = BLANKS_OF | {"label": self.blanks, "predicted": self.blanks}
        self.arrays = {flag: blanks.get(flag, BLANKS).cleared(array) for flag, array in self.arrays.items()}
        self.has_lists = self.table is not None and self.table.holds_lists("scores")
        self.by_item = "item" in specs and not self.has_lists
        self.by_sample = self._is_long(specs, saved, named=bool(getattr(arguments, "sample", None)))
        self._gather()

    def _blank_labels(self, arguments: Namespace, negatives: Sequence[Key]) -> Blanks:
        """A word that a flag gives is a name. So is None among names, unless the calibration had others."""
        coding = self.engine.coding or Coding()
        given = [*(self.engine.classes or ()), *listed(coding.positive), *listed(coding.ignore)]
        given += [word for flag in ("positive", "ignore") for word in vars(arguments).get(flag) or () if is_value(word)]
        words = listed(coding.positive)
        if self.compares:
            words = (*self._distinct("label"), *self._distinct("predicted"))
        has_names = any(isinstance(word, str) and word not in BLANKS and not is_value(word) for word in words)
        if negatives and not self.compares:
            has_names = "none" in map(folded, negatives)
        return Blanks(AMONG_NAMES if has_names else MISSING, {word for word in given if isinstance(word, str)})

    def _distinct(self, flag: str) -> list[Any]:
        if self.table is None or flag in self.arrays:
            return np.unique(self.arrays[flag]).tolist()
        return [value for place in self.table.places[flag] for value in self.table.distinct(place)[1]]

    def unlabelled(self) -> Array:
        """Whether each row lacks a label."""
        if self.table is not None and "label" not in self.arrays:
            return self.table.unlabelled(self.blanks)
        labels = self.arrays["label"]
        return np.any(among(labels.ravel(), [math.nan]).reshape(len(labels), -1), 1)

    def convert_scores(self, dtype: type) -> None:
        scores = self.column("scores")
        with np.errstate(over="ignore"):
            if self.has_lists:
                self.arrays["scores"] = np.fromiter((np.asarray(row, dtype) for row in scores), object)
            else:
                self.arrays["scores"] = scores.astype(dtype, copy=False)

    def count(self) -> int:
        """Of the file's rows."""
        count = len(self.table.cells) if self.table else len(self.arrays["scores"])
        for flag, array in self.arrays.items():
            if array.shape[:1] != (count,):
                raise ValueError(f"--{flag} has the shape {array.shape}, but --scores has {count:,} rows")
        return count

    def _gather(self) -> None:
        if self.by_item:
            self.item_rows, self.item_of = self._number_items()
        self.samples = Samples(self._of_each_item("sample", self.column("sample"))) if self.by_sample else None

    def some(self, rows: Array) -> "Inputs":
        """These rows of the file alone, in this order."""
        part = copy.copy(self)
        part.arrays = {flag: array[rows] for flag, array in self.arrays.items()}
        part.table = self.table and replace(self.table, cells=self.table.cells.iloc[rows])
        part._gather()
        return part

    def first_rows(self) -> Array:
        """The row of the file at which each sample begins."""
        rows = np.arange(self.count()) if self.item_rows is None else self.item_rows
        return rows if self.samples is None else np.array([own[0] for own in self.samples.split(rows)])

    def _number_items(self) -> tuple[Any, Any]:
        """The first row of each item of each sample, in the file's order; and each row's item."""
        sample, item = (np.unique(self.column(flag), return_inverse=True)[1].ravel() for flag in ("sample", "item"))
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
            best = np.minimum if getattr(self.engine.loss, "lower_is_better", False) else np.maximum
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

    def _is_long(self, specs: dict[str, list[str]], saved: dict[str, list[str]], named: bool) -> bool:
        """Whether rows are gathered into samples. `named` says that --sample was given, and not only remembered."""
        if self.has_lists:
            if named:
                raise ValueError("the scores are lists, which are samples as they stand: leave out --sample")
            if not self.on_classes:
                self.columns["sample"] = []  # so that a long table is not later taken row by row
            return False
        if "sample" not in specs and "sample" in saved and self.table is not None:
            raise ValueError("this was calibrated by sample: name the column of each row's sample with --sample")
        return "sample" in specs

    def _check_order(self, places: list[int], specs: dict[str, list[str]]) -> None:
        scores = self.columns["scores"]
        if isinstance(self.engine, Decisions) and len(scores) > 1:
            raise ValueError(f"--scores must name one column, the score of the positive class, not {', '.join(scores)}")
        classes = self.engine.classes or []
        check_pairing(scores, classes, "classes")
        check_pairing(scores, self.columns.get("label", []), "label")
        if self.on_classes or self.engine.band > 1:
            check_class_order(scores, places, specs["scores"], classes)
        if self.engine.reads == "models":
            for flag in (flag for flag in ("scores", "label", "predicted") if flag in self.columns):
                check_model_order(self.columns[flag], specs[flag], flag)

    def __getitem__(self, flag: str) -> Any:
        """With one entry for each sample, or None if the flag is not given."""
        column = self.column(flag)
        if flag == "label" and (predicted := self.column("predicted")) is not None:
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

    def column(self, flag: str) -> Any:
        """With one entry for each row of the file."""
        table = self.table
        if flag in self.arrays or table is None or flag not in table.places:
            return self.arrays.get(flag)
        if flag in ("by", "clusters", "sample", "item"):
            return table.names(flag, several=flag in ("by", "clusters"))
        if table.holds_lists(flag):
            return table.lists(flag, self.blanks if flag == "label" and self.blanks.names else None)
        coding = self.engine.coding or Coding()
        gaps = any(label != label for label in listed(coding.ignore))
        if flag == "label" and self.on_classes:
            return self._class_labels(table, gaps)
        if flag not in ("label", "predicted"):
            values = table.numbers(flag)
        elif self.compares:
            values = table.names(flag, True, self.blanks).reshape(len(table.cells), -1)
        elif _has_named_labels(coding):
            values = table.labels(flag, self.blanks, gaps).astype(object)  # names, also to a log's digest
        else:
            values = table.numbers(flag, truth=self.engine.reads != "outputs", gaps=gaps)
        if flag == "scores" and self.engine.band > 1:
            if values.shape[1] % self.engine.band:
                raise ValueError(
                    f"--scores must name {self.engine.band} columns for each output, not {values.shape[1]}"
                )
            values = values.reshape(len(values), -1, self.engine.band)
        single = values.shape[1] == 1 and self.engine.reads in ("outputs", "cases")
        return values[:, 0] if single else values

    def _class_labels(self, table: Table, gaps: bool) -> Array:
        loss = self.engine.loss
        count = len(self.columns["scores"]) + (1 if getattr(loss, "cumulative", False) else 0)
        if len(table.places["label"]) == count > 1:
            return np.array(loss.classes or range(count), object)[table.one_hot("label")]
        table.only("label")
        labels = table.labels("label", self.blanks, gaps, loss.classes)[:, 0]
        stated = any(getattr(loss, name, None) for name in ("classes", "order", "cumulative"))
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
