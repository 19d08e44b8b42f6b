"""A file's columns as numbers, labels or names. Every error names the file, the row and the column."""

import math
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NoReturn

import numpy as np

from crcx import CalibrationWarning
from crcx._cli.columns import Wanted, resolve
from crcx._input.arrays import Array
from crcx._input.keys import Key
from crcx._support import MISSING_AT_RANDOM, optional_module

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand to some readers
TERMS_IN_A_TOTAL = 10
NO_NUMBER = ("", "na", "nan")
NO_LABEL_YET = (*NO_NUMBER, "null", "none", "n/a", "#n/a", "<na>", "\\n")  # as databases and spreadsheets write it
FOOTER_ROWS = 8  # such as a total, an average, a count, and the least and the greatest
CURRENCY = "[$\u00a3\u00a5\u20ac\u20b9]"


@cache
def _pattern(mark: str) -> re.Pattern[str]:
    group = f"[{',' if mark == '.' else '.'} '\u2019\u00a0\u202f]"
    mark = re.escape(mark)
    digits = rf"(?:(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)(?:{mark}\d*)?|{mark}\d+)"
    return re.compile(rf"([+\-\u2212]?)(?:({digits})(?:e([+\-\u2212]?\d{{1,4}}))?(\s?%)?|inf|infinity)", re.IGNORECASE)


def parse(text: str, mark: str) -> float | None:
    found = _pattern(mark).fullmatch(text.strip())
    if not found:
        return None
    sign, digits, exponent, percent = found.groups()
    size = math.inf
    if digits:
        power = int((exponent or "0").replace("\u2212", "-")) - (2 if percent else 0)
        size = float(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + f"e{power}")
    return size if sign in ("", "+") else -size


def evident_mark(cells: Iterable[object]) -> str | None:
    """The mark of the first cell that is a number with one mark only."""
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            marks = [mark for mark in ".," if parse(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


class Notice(UserWarning):
    """Of something in a file that is ordinary, but worth a look."""


class NoRows(ValueError):
    """The file is empty, or has only its header."""


@dataclass
class Request:
    wanted: Wanted
    numeric: Collection[str]  # the flags whose columns hold numbers
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    as_typed: bool = False  # keep what a sheet shows, since the cells will be written again
    repeats: bool = False  # a score column may be named twice, as a point and as its scale

    def resolve(self, header: Sequence[str]) -> dict[str, list[int]]:
        if not header:
            raise NoRows
        return resolve(header, self.wanted, self.repeats)

    def numeric_places(self, places: dict[str, list[int]]) -> list[int]:
        return [place for flag in places if flag in self.numeric for place in places[flag]]


@dataclass
class Table:
    path: str
    header: list[str]
    cells: Any  # a DataFrame whose columns are 0, 1, ... and whose index is each row's number in the file
    places: dict[str, list[int]]  # the columns of each flag
    mark: str | None = None
    delimiter: str = ","
    encoding: str | None = None  # of a text file
    sheet: str | None = None  # of a workbook
    parquet: bytes | None = None  # the file itself, whose columns' types pandas does not all keep
    plain: set[int] = field(default_factory=set)  # columns of text that were found to hold bare numbers

    def column_names(self, flag: str) -> list[str]:
        return [self.header[place].strip() for place in self.places.get(flag, [])]

    def where(self, row: int) -> str:
        return f"{self.path}, row {self.cells.index[row]}"

    def refuse(self, row: Any, place: int, problem: str) -> NoReturn:
        raise ValueError(f"{self.where(int(row))}, column {self.header[place].strip()!r}: {problem}")

    def distinct(self, place: int) -> tuple[Array, list[Any]]:
        """Each row's code, and the value of each code. Strings are stripped, and an empty cell is ""."""
        try:
            codes, values = optional_module("pandas", "files").factorize(self.cells[place])
        except (TypeError, NotImplementedError):
            self.refuse(0, place, "a cell holds a list. Give each value a column of its own.")
        return codes, [*(value.strip() if isinstance(value, str) else value for value in values.tolist()), ""]

    def _number(self, value: Any) -> float | None:
        if isinstance(value, str):
            return parse(value, self.mark or ".")
        return float(value) if hasattr(value, "__float__") else None

    def _bare_numbers(self, place: int) -> Array | None:
        """A column of text, if every cell is a number in its simplest spelling. Those are read fast."""
        arrow = optional_module("pyarrow", "files")
        compute = optional_module("pyarrow.compute", "files")
        text = arrow.array(self.cells[place], arrow.large_string(), from_pandas=True)
        if self.mark == ",":
            text = compute.replace_substring(compute.replace_substring(text, ".", "?"), ",", ".")
        for padded in (False, True):
            with suppress(arrow.ArrowInvalid):
                found = np.asarray((compute.ascii_trim_whitespace(text) if padded else text).cast(arrow.float64()))
                if not padded and self.mark != ",":
                    self.plain.add(place)
                return None if np.isnan(found).any() else found
        return None

    def _empty(self, place: int) -> str:
        if place not in self.places.get("label", ()):
            return "the cell is empty or NaN. Fill it, or remove the row."
        return (
            "the cell is empty or NaN. To leave out the rows that have no label, delete them from the file, in pandas "
            f"with table.dropna(subset={self.header[place]!r}). {MISSING_AT_RANDOM}"
        )

    def _no_number(self, value: Any, place: int, truth: bool) -> str:
        text = str(value)
        if text.lower() in NO_NUMBER:
            return self._empty(place)
        if self._number(re.sub(CURRENCY, "", text)) is not None:
            return (
                f"{text[:40]!r} has a currency sign. Format the column as plain numbers, or in pandas use "
                f"table[{self.header[place]!r}].str.replace({re.findall(CURRENCY, text)[0]!r}, '')."
            )
        hint = f" with the decimal mark {self.mark or '.'!r} of the other cells" if evident_mark([text]) else ""
        advice = "Name the label that counts as 1 with --positive" if truth and "label" in self.places else "Mend it"
        return f"{text[:40]!r} is not a number{hint}. {advice}, or remove the row."

    def _numbers(self, place: int, truth: bool, gaps: bool) -> Array:
        column = self.cells[place]
        if column.dtype.kind in "fiub":
            found = column.to_numpy(
                np.float32 if column.dtype.kind == "f" and column.dtype.itemsize < 8 else float, na_value=np.nan
            )
            if not gaps and np.isnan(found).any():
                self.refuse(np.isnan(found).argmax(), place, self._empty(place))
            return found
        if self.encoding and (bare := self._bare_numbers(place)) is not None:
            return bare
        codes, values = self.distinct(place)
        words = (TRUTH if truth else {}) | (dict.fromkeys(NO_NUMBER, math.nan) if gaps else {})
        numbers = [words.get(str(value).lower(), self._number(value)) for value in values]
        if (bad := np.array([number is None for number in numbers])[codes]).any():
            value = values[codes[bad.argmax()]]
            self.refuse(bad.argmax(), place, self._no_number(value, place, truth))
        return np.array(numbers, float)[codes]

    def settle_mark(self, places: list[int]) -> None:
        """Find the decimal mark from all the cells, where the first rows did not show it."""
        if self.mark or any(self.holds_lists(flag) for flag in self.places):
            return
        texts = [place for place in places if self.cells[place].dtype.kind not in "fiub"]
        self.mark = evident_mark(cell for place in texts for cell in self.distinct(place)[1])
        if self.mark is not None:
            return
        for place in texts:
            cells = [cell.strip() if isinstance(cell, str) else "" for cell in self.cells[place]]
            # Outside a file with commas, 1.487 may be a thousand and more where it stands beside 987.
            grouped = self.delimiter == ";" or (
                (self.delimiter != "," or not self.encoding) and any(map(str.isdigit, cells))
            )
            for row, text in enumerate(cells):
                if EITHER_WAY.fullmatch(text) and ("," in text or grouped):
                    self.refuse(row, place, f"{text!r} is ambiguous. Say which mark is the decimal one with --decimal.")

    def numbers(self, flag: str, truth: bool = False, gaps: bool = False) -> Array:
        """(rows, columns). With `truth`, words such as TRUE are numbers too; with `gaps`, empty cells are NaN."""
        found = np.array([self._numbers(place, truth, gaps) for place in self.places[flag]]).T
        if flag == "scores":
            self._refuse_footer(found)
        return found

    def losses(self, place: int, counted: Array | None = None) -> Array:
        """A column in [0, 1], as booleans if it is written as truths or whole numbers. Only the `counted` are read."""
        values = self._numbers(place, truth=True, gaps=counted is not None)
        values = values if counted is None else np.where(counted != 0, values, 0)
        if (bad := ~((values >= 0) & (values <= 1))).any():
            value = values[bad.argmax()]
            self.refuse(bad.argmax(), place, self._empty(place) if value != value else f"{value:g} is outside [0, 1].")
        words = {str(cell).lower() for cell in self.distinct(place)[1]} - {*TRUTH, *NO_NUMBER}
        return values.astype(bool) if all(re.fullmatch(r"[+-]?\d+", word) for word in words) else values

    def _refuse_footer(self, scores: Array) -> None:
        """A few round numbers add up by chance, so there must be many terms, and numeric labels must add up too."""
        first = max(len(scores) - FOOTER_ROWS, TERMS_IN_A_TOTAL)
        with np.errstate(all="ignore"):
            sums = scores[:first].sum(0, float) + np.cumsum(scores[first:], 0, float) - scores[first:]
        for end, total in enumerate(sums, first):  # the rows above `end` would be the data
            for row in range(end, len(scores)):
                for name, terms in (("sum", 1), ("mean", end)):
                    if np.allclose(scores[row], total / terms, 1e-5, 0) and self._sums_up(scores, end, row, terms):
                        problem = f"this row is the {name} of the others. Remove it, and any other such rows."
                        self.refuse(row, self.places["scores"][0], problem)

    def _sums_up(self, scores: Array, end: int, row: int, terms: int) -> bool:
        """Whether more than chance makes a row the sum of those above `end`, over so many terms."""
        greatest = np.abs(scores[row]).max()
        if np.count_nonzero(scores[:end], 0).max() < TERMS_IN_A_TOTAL or not 0 < greatest < math.inf:
            return False
        has_new_label = False  # a mean lies among the data, so it must show in a label that no row has
        for place in self.places.get("label", []):
            cells = self.cells[place].tolist()
            labels, last = [self._number(cell) or 0 for cell in cells[:end]], self._number(cells[row])
            if last is not None and not math.isclose(sum(labels) / terms, last, rel_tol=1e-5):
                return False
            has_new_label |= last is not None and last not in labels
        return bool(np.abs(scores[:end]).max() < greatest) if terms == 1 else has_new_label

    def holds_lists(self, flag: str) -> bool:
        first = self.cells[self.places[flag][0]].dropna()[:1].tolist()
        return len(self.places[flag]) == 1 and bool(first) and isinstance(first[0], (list, np.ndarray))

    def lists(self, flag: str) -> Array:
        """A column of them, as an array of objects."""
        return self.cells[self.places[flag][0]].to_numpy(object, na_value=None)

    def unlabelled(self, named: Collection[Any]) -> Array:
        """Whether each row lacks a label. NA or NULL stands for none, unless it is among those `named`."""
        if self.holds_lists("label"):
            is_missing = optional_module("pandas", "files").isna
            return np.array([np.any(is_missing(cell)) for cell in self.lists("label")])
        lacking = np.zeros(len(self.cells), bool)
        for codes, values in map(self.distinct, self.places["label"]):
            lacking |= np.array(
                [str(own).lower() in NO_LABEL_YET and (own == "" or own not in named) for own in values]
            )[codes]
        return lacking

    def _labelled(self, place: int, gaps: bool = False, are_numbers: bool = False) -> tuple[Array, list[Any]]:
        """As `distinct`, with None for a gap. Where labels are numbers, NA is one too, as R writes it."""
        codes, values = self.distinct(place)
        spellings = NO_NUMBER if are_numbers or gaps else ("",)
        values = [None if value != value or str(value).lower() in spellings else value for value in values]
        if not gaps and (empty := np.array([value is None for value in values])[codes]).any():
            self.refuse(empty.argmax(), place, self._empty(place))
        return codes, values if gaps else values[:-1]

    def keys(self, flag: str, gaps: bool, are_numbers: bool) -> Array:
        """(rows, columns) of labels by any names. With `gaps`, empty cells are None."""
        columns = []
        for place in self.places[flag]:
            codes, values = self._labelled(place, gaps, are_numbers)
            keys = [None if value is None else as_label(value, self.mark or ".") for value in values]
            self._doubt_spellings(place, values, keys)
            columns.append(np.array(keys, object)[codes])
        return np.column_stack(columns)

    def codes(self, flag: str) -> Array:
        """(rows, columns) of labels as they are spelled."""
        columns = map(self._labelled, self.places[flag])
        return np.column_stack(
            [np.array([as_code(value) for value in values], object)[codes] for codes, values in columns]
        )

    def _doubt_spellings(self, place: int, values: list[Any], labels: list[Any]) -> None:
        """250.1 and 250.10 are one number, but two diagnoses."""
        spellings: dict[Any, str] = {}
        for code, label in zip(map(as_code, values), labels, strict=True):
            if label is not None and spellings.setdefault(label, code) != code:
                both = f"{spellings[label]!r} and {code!r}"
                text = f"In the column {self.header[place].strip()!r}, {both} are one number, and count as one label."
                warnings.warn(text, CalibrationWarning, stacklevel=1)
                return

    def only(self, flag: str) -> int:
        if len(self.places[flag]) != 1:
            raise ValueError(f"--{flag} must name one column here, not {', '.join(self.column_names(flag))}")
        return self.places[flag][0]

    def names(self, flag: str, several: bool) -> Array:
        """As text, so that 007 is not 7. Of several columns, (rows, columns)."""
        columns = []
        for codes, values in map(self._labelled, self.places[flag] if several else [self.only(flag)]):
            columns.append(np.array([as_text(value) for value in values], object)[codes])
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def one_hot(self, flag: str) -> Array:
        """The place of each row's 1."""
        marks = self.numbers(flag, truth=True)
        if (bad := ((marks == 1).sum(1) != 1) | ((marks != 0).sum(1) != 1)).any():
            problem = "one-hot labels need one 1 a row, and else 0. For several labels a row, use false_negative_rate."
            self.refuse(bad.argmax(), self.places[flag][0], problem)
        return marks.argmax(1)

    def labels(self, flag: str, classes: Sequence[Key] | None, gaps: bool) -> Array:
        codes, values = self._labelled(self.only(flag), gaps)
        by_text = {as_text(label): label for label in classes or ()}
        labels = [None if own is None else by_text.get(as_text(own), as_label(own, self.mark or ".")) for own in values]
        self._doubt_spellings(self.only(flag), values, labels)
        return np.array(labels, object if len(set(map(type, labels))) > 1 else None)[codes]


def as_text(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_code(value: Any) -> str:
    """Text that is the same only for the same class. A whole number loses its .0, which a gap in its column adds."""
    text = as_text(value).strip()
    return {"true": "1", "false": "0"}.get(text.lower()) or re.sub(r"^(-?\d+)[.,]0$", r"\1", text)


def as_label(value: Any, mark: str = ".") -> Any:
    """2, "2" and "2.0" are one class."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,100}", value):
        return int(value)  # a float would round a long id
    number = parse(value, mark) if isinstance(value, str) else value
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if not isinstance(number, (int, float)) or not math.isfinite(number):
        return str(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number
