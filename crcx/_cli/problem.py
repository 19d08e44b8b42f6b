"""From flags and a file to a loss and its arrays."""

import dataclasses
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crcx import Loss, losses
from crcx._cli.columns import check_class_order, check_pairing, numbered_from_one
from crcx._cli.reading import Request, load_array, read
from crcx._cli.table import Table, as_label, as_text

LOSSES: dict[str, Any] = {
    re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): kind
    for name, kind in sorted(vars(losses).items())
    if dataclasses.is_dataclass(kind) and kind is not losses.HierarchicalDistance  # a tree does not fit in a flag
}
FLAGS = ("scores", "label", "by", "clusters", "weights", "ratios")


def make_loss(arguments: Namespace) -> Loss:
    kind = LOSSES[arguments.loss]
    names = {field.name for loss in LOSSES.values() for field in dataclasses.fields(loss)}
    given = {name: getattr(arguments, name) for name in names if getattr(arguments, name, None) is not None}
    if unfit := set(given) - {field.name for field in dataclasses.fields(kind)}:
        raise ValueError(f"--{min(unfit).replace('_', '-')} does not apply to {arguments.loss}")
    return kind(**{name: _listed(name, value) if isinstance(value, list) else value for name, value in given.items()})


def _listed(name: str, words: list[str]) -> list[Any]:
    """Labels are numbers only if all are spelled as such, so that 010 stays 010."""
    texts = [word.strip() for word in (words[0].split(",") if len(words) == 1 else words)]
    numbers = list(map(as_label, texts))
    return numbers if name == "class_weights" or list(map(as_text, numbers)) == texts else texts


def _specs(arguments: Namespace, needed: list[str], saved: dict[str, list[str]]) -> dict[str, list[str]]:
    """What each flag names: as given, or else as it was when calibrating."""
    specs = {"scores": [arguments.file]} if arguments.file.lower().endswith(".npy") else {}
    for flag in FLAGS:
        if spec := getattr(arguments, flag, None) or (flag in needed and saved.get(flag)):
            specs[flag] = [spec] if isinstance(spec, str) else spec
        elif flag in needed and flag not in specs:
            raise ValueError(f"--{flag} is needed, to say which columns of {arguments.file} to use")
    return specs


class Inputs:
    """The arrays that the flags name: columns of one file, or whole npy files."""

    def __init__(
        self, arguments: Namespace, loss: Any, needed: list[str], saved: dict[str, list[str]], as_typed: bool = False
    ) -> None:
        specs = _specs(arguments, needed, saved)
        self.loss, self.on_classes = loss, hasattr(loss, "classes")
        self.band = 2 if getattr(loss, "quantiles", False) else 1  # score columns for one output
        self.band += 1 if getattr(loss, "scaled", False) else 0
        self.files = {flag: spec[0] for flag, spec in specs.items() if spec[0].lower().endswith(".npy")}
        self.table: Table | None = None
        self.columns: dict[str, list[str]] = {}
        if wanted := {flag: spec for flag, spec in specs.items() if flag not in self.files}:
            if self.files.pop("scores", None):  # other flags name some of the array's columns; the rest are scores
                wanted["scores"] = ["*"]
            numeric = {"scores", "weights", "ratios"} | (set() if self.on_classes else {"label"})
            request = Request(wanted, numeric, arguments.encoding, arguments.decimal, arguments.sheet, as_typed)
            self.table = read(arguments.file, request)
            self.columns = {flag: self.table.column_names(flag) for flag in wanted}
            self._check_order(self.table.places["scores"], wanted["scores"])

    def _check_order(self, places: list[int], specs: list[str]) -> None:
        scores, classes = self.columns["scores"], getattr(self.loss, "classes", None) or []
        check_pairing(scores, classes, "classes")
        check_pairing(scores, self.columns.get("label", []), "label")
        if self.on_classes or self.band > 1:
            check_class_order(scores, places, specs, classes)

    def __getitem__(self, flag: str) -> Any:
        if flag in self.files:
            return load_array(self.files[flag])
        if self.table is None or flag not in self.columns:
            return None
        if flag in ("by", "clusters"):
            return self.table.names(flag)
        if flag == "label" and self.on_classes:
            return self._class_labels(self.table)
        ignore = getattr(self.loss, "ignore", None)
        values = self.table.numbers(flag, truth=flag == "label", gaps=flag == "label" and ignore != ignore)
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
            if self.table is None or not hasattr(error, "row"):
                raise
            found: Any = error
            names = self.columns.get({"labels": "label"}.get(found.argument, found.argument), [])
            ends = f"s {names[0]!r} to {names[-1]!r}" if len(names) > 1 else "".join(f" {name!r}" for name in names)
            raise ValueError(f"{self.table.where(found.row)}{ends and ', column' + ends}: {found.problem}") from None
