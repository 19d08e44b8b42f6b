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
    re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): getattr(losses, name)
    for name in losses.__all__
    if name not in ("Loss", "HierarchicalDistance")
}
FLAGS = ("scores", "label", "by", "clusters", "weights", "ratios")


def make_loss(arguments: Namespace) -> Loss:
    kind = LOSSES[arguments.loss]
    names = {field.name for loss in LOSSES.values() for field in dataclasses.fields(loss)}
    given = {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
    if unfit := set(given) - {field.name for field in dataclasses.fields(kind)}:
        raise ValueError(f"--{min(unfit).replace('_', '-')} does not apply to {arguments.loss}")
    for name, values in given.items():
        if isinstance(values, list):
            texts = [value.strip() for value in (values[0].split(",") if len(values) == 1 else values)]
            numbers = list(map(as_label, texts))
            given[name] = (
                numbers if name == "class_weights" or list(map(as_text, numbers)) == texts else texts
            )  # 010 stays
    return kind(**given)


class Inputs:
    """The arrays that the flags name: columns of one file, or whole npy files."""

    def __init__(
        self, arguments: Namespace, loss: Any, needed: list[str], saved: dict[str, list[str]], **how: Any
    ) -> None:
        self.path, self.loss = arguments.file, loss
        given = {
            flag: getattr(arguments, flag, None) or (saved.get(flag) if flag in needed else None) for flag in FLAGS
        }
        specs = {flag: [spec] if isinstance(spec, str) else spec for flag, spec in given.items() if spec}
        if self.path.lower().endswith(".npy"):
            specs.setdefault("scores", [self.path])
        if missing := [flag for flag in needed if flag not in specs]:
            raise ValueError(f"--{missing[0]} is needed, to say which columns of {self.path} to use")
        self.files = {flag: spec[0] for flag, spec in specs.items() if spec[0].lower().endswith(".npy")}
        wanted = {flag: spec for flag, spec in specs.items() if flag not in self.files}
        self.flags, self.table = list(specs), None
        if wanted and "scores" in self.files:
            wanted["scores"] = ["*"]
            del self.files["scores"]
        if wanted:
            numeric = {"scores", "weights", "ratios"} | (set() if hasattr(loss, "classes") else {"label"})
            self.table = read(
                self.path, Request(wanted, numeric, arguments.encoding, arguments.decimal, arguments.sheet, **how)
            )
        self.columns = {flag: self.table.column_names(flag) for flag in wanted} if self.table else {}
        for flag, partners in (("classes", getattr(loss, "classes", None)), ("label", self.columns.get("label"))):
            check_pairing(self.columns.get("scores", []), partners or [], flag)
        ends = isinstance(loss, losses.IntervalMiss) and (loss.quantiles or loss.scaled)
        if self.table and (ends or hasattr(loss, "classes")):
            check_class_order(
                self.columns["scores"], self.table.places["scores"], wanted["scores"], getattr(loss, "classes", None)
            )

    def __getitem__(self, flag: str) -> Any:
        if flag not in self.flags or flag in self.files:
            return load_array(self.files[flag]) if flag in self.files else None
        assert isinstance(self.table, Table)
        if flag in ("by", "clusters"):
            return self.table.names(flag)
        if flag == "label" and hasattr(self.loss, "classes"):
            labels = self.table.labels(flag, self.loss.classes)
            if self.loss.classes is None and numbered_from_one(self.columns["scores"]) and not self._zero_based(labels):
                raise ValueError(
                    "the columns are numbered from 1, and no label is 0. List their labels with --classes."
                )
            return labels
        ignore = getattr(self.loss, "ignore", None)
        values = self.table.numbers(flag, truth=flag == "label", gaps=flag == "label" and ignore != ignore)
        if (
            isinstance(self.loss, losses.IntervalMiss)
            and flag == "scores"
            and (self.loss.quantiles or self.loss.scaled)
        ):
            width = 1 + self.loss.quantiles + self.loss.scaled
            if values.shape[1] % width:
                raise ValueError(f"--scores must name {width} columns for each output, not {values.shape[1]} in all")
            values = values.reshape(len(values), -1, width)
        single = values.shape[1] == 1 and isinstance(self.loss, (losses.IntervalMiss, losses.SelectiveRisk))
        return values[:, 0] if single else values

    def _zero_based(self, labels: Any) -> bool:
        return bool(getattr(self.loss, "cumulative", False) or getattr(self.loss, "order", None) or (labels == 0).any())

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
            columns = (
                f", column{'s' * (len(names) > 1)} {' to '.join(map(repr, names[:: max(len(names) - 1, 1)]))}"
                * bool(names)
            )
            raise ValueError(f"{self.table.where(found.row)}{columns}: {found.problem}") from None
