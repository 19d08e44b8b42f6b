"""From flags and a file to a loss and its arrays."""

import dataclasses
import inspect
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from crcx import Loss, Samples, losses
from crcx._cli.columns import check_class_order, check_model_order, check_pairing, numbered_from_one
from crcx._cli.reading import Archive, load_array, read
from crcx._cli.table import Request, Table, as_label, as_text

LOSSES: dict[str, Any] = {
    re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): kind
    for name, kind in sorted(vars(losses).items())
    # A tree does not fit in a flag, and --exceeds goes round any loss.
    if dataclasses.is_dataclass(kind) and kind not in (losses.HierarchicalDistance, losses.Exceeds)
}
LOSS_FLAGS = {field.name for loss in LOSSES.values() for field in dataclasses.fields(loss)}
FLAGS = ("scores", "label", "predicted", "sample", "by", "clusters", "weights", "ratios")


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
    remembered = [*needed, "sample", "predicted"] if "label" in needed else [*needed, "sample"]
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
    takes_right = isinstance(loss, losses.Cascade) or getattr(loss, "positive", "") is None
    if "predicted" in specs and not takes_right:
        raise ValueError(
            "--predicted makes the label 'is right', so it needs a loss on yes-or-no labels, and no --positive"
        )


def _is_right(true: Any, predicted: Any) -> Any:
    if true.shape not in (predicted.shape, (len(predicted), 1)):
        raise ValueError("--label must name one column, or as many as --predicted")
    right = true == predicted
    if not right.any() and set(true.ravel().tolist()).isdisjoint(predicted.ravel().tolist()):
        raise ValueError("--predicted and --label share no class. They must name the classes in the same way.")
    return right


class Inputs:
    """The arrays that the flags name: columns of one file, arrays of an npz file, or whole npy files."""

    def __init__(
        self, arguments: Namespace, loss: Any, needed: list[str], saved: dict[str, list[str]], as_typed: bool = False
    ) -> None:
        specs = _specs(arguments, needed, saved)
        loss = innermost(loss)
        self.loss = loss
        self.on_classes = hasattr(loss, "classes")
        self.band = 2 if getattr(loss, "quantiles", False) else 1  # score columns for one output
        self.band += 1 if getattr(loss, "scaled", False) else 0
        _check_fit(specs, loss)
        if getattr(arguments, "images", None):
            raise ValueError("--images is for the detection losses, on COCO's files")
        files = {flag: spec[0] for flag, spec in specs.items() if spec[0].lower().endswith(".npy")}
        wanted = {flag: spec for flag, spec in specs.items() if flag not in files}
        self.arrays: dict[str, Any] = {}
        self.table: Table | None = None
        self.columns: dict[str, list[str]] = {}
        if arguments.file.lower().endswith(".npz"):
            archive = Archive(arguments.file, wanted)
            self.arrays, self.columns = archive.arrays, archive.names
        elif wanted:
            if files.pop("scores", None):  # other flags name some of the array's columns; the rest are scores
                wanted["scores"] = ["*"]
            named = self.on_classes or "predicted" in specs or getattr(loss, "positive", None) is not None
            numeric = {"scores", "weights", "ratios"} if named else {"scores", "weights", "ratios", "label"}
            request = Request(wanted, numeric, arguments.encoding, arguments.decimal, arguments.sheet, as_typed)
            self.table = read(arguments.file, request)
            self.columns = {flag: self.table.column_names(flag) for flag in wanted}
            self._check_order(self.table.places["scores"], wanted)
        self.arrays |= {flag: load_array(path) for flag, path in files.items()}
        self.has_lists = self.table is not None and self.table.holds_lists("scores")
        self.samples = self._gathered(specs, saved, named=bool(arguments.sample))

    def _gathered(self, specs: dict[str, list[str]], saved: dict[str, list[str]], named: bool) -> Samples | None:
        """`named` says that --sample was given, and not only remembered."""
        if self.has_lists:
            if named:
                raise ValueError("the scores are lists, which are samples as they stand: leave out --sample")
            if not self.on_classes:
                self.columns["sample"] = []  # so that a long table is not later taken row by row
            return None
        if "sample" in specs:
            return Samples(self._column("sample"))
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
            column = _is_right(column, predicted)
        if column is None or self.samples is None:
            return column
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
        if flag in ("by", "clusters", "sample"):
            return table.names(flag)
        if table.holds_lists(flag):
            return table.lists(flag)
        if flag == "label" and self.on_classes:
            return self._class_labels(table)
        ignore = getattr(self.loss, "ignore", None)
        is_label = flag in ("label", "predicted")
        if is_label and ("predicted" in table.places or getattr(self.loss, "positive", None) is not None):
            values = table.keys(flag, gaps=ignore != ignore)
        else:
            values = table.numbers(flag, truth=is_label, gaps=is_label and ignore != ignore)
        if flag == "scores" and self.band > 1:
            if values.shape[1] % self.band:
                raise ValueError(f"--scores must name {self.band} columns for each output, not {values.shape[1]}")
            values = values.reshape(len(values), -1, self.band)
        single = values.shape[1] == 1 and isinstance(self.loss, (losses.IntervalMiss, losses.SelectiveRisk))
        return values[:, 0] if single else values

    def _class_labels(self, table: Table) -> Any:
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
        where = self.table.where(error.row)
        if by_sample and self.samples is not None:
            first = self.samples.split(np.arange(len(self.table.cells)))[error.row][0]
            where = f"{self.table.where(first)} or another of the sample {self.samples.ids[error.row]!r}"
        names = self.columns.get({"labels": "label"}.get(argument, argument), [])
        if names:
            where += f", columns {names[0]!r} to {names[-1]!r}" if len(names) > 1 else f", column {names[0]!r}"
        return ValueError(f"{where}: {error.problem}")
