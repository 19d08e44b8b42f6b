"""A file's columns as numbers, labels or names. Every error names the file, the row and the column."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn
from unicodedata import normalize

import numpy as np

from crcx._cli.cells import BLANKS, BLANKS_OF, TRUTH, Blanks, as_code, as_label, as_text, evident_mark, parse
from crcx._cli.columns import Wanted, matches, resolve
from crcx._input.arrays import Array
from crcx._input.keys import Key
from crcx._support import MISSING_AT_RANDOM, optional_module

EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand to some readers
TERMS_IN_A_TOTAL = 10
FOOTER_ROWS = 8  # such as a total, an average, a count, and the least and the greatest
CURRENCY = "[$\u00a3\u00a5\u20ac\u20b9]"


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
    optional: Wanted = field(default_factory=dict)  # used only where the file has all of a flag's columns

    def resolve(self, header: Sequence[str]) -> dict[str, list[int]]:
        if not header:
            raise NoRows
        present = {flag: specs for flag, specs in self.optional.items() if all(matches(header, own) for own in specs)}
        return resolve(header, {**present, **self.wanted}, self.repeats)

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
    parquet: Any = None  # the bytes or the folder, whose columns' types pandas does not all keep
    plain: set[int] = field(default_factory=set)  # columns of text that were found to hold bare numbers

    def column_names(self, flag: str) -> list[str]:
        return [self.header[place].strip() for place in self.places.get(flag, [])]

    def where(self, row: int) -> str:
        return f"{self.path}, row {self.cells.index[row]}"

    def text(self, row: Any, place: int) -> str:
        return as_text(self.cells[place].iloc[row]).strip()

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

    def _empty(self, place: int, value: object = "") -> str:
        problem = "the cell is empty or NaN" + (f", written {value!r}" if value and isinstance(value, str) else "")
        if place not in self.places.get("label", ()):
            return f"{problem}. Fill it, or remove the row."
        name = "If that is a label, calibrate with it in --classes, --positive or --ignore. " if value else ""
        return (
            f"{problem}. {name}To leave out the rows that have no label, delete them from the file, in pandas "
            f"with table.dropna(subset={self.header[place]!r}). {MISSING_AT_RANDOM}"
        )

    def _no_number(self, value: Any, place: int, truth: bool) -> str:
        text = str(value)
        if text in BLANKS and (not text or place in self.places.get("label", ())):
            return self._empty(place, text)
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
        words = (TRUTH if truth else {}) | (dict.fromkeys(BLANKS.words, math.nan) if gaps else {})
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
        words = {str(cell).lower() for cell in self.distinct(place)[1]} - {*TRUTH, *BLANKS.words}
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

    def lists(self, flag: str, blanks: Blanks | None = None) -> Array:
        """A column of them, as an array of objects. Any `blanks` in them become None."""
        rows = self.cells[self.places[flag][0]].to_numpy(object, na_value=None)
        return rows if blanks is None else np.fromiter((blanks.cleared(np.asarray(row)) for row in rows), object)

    def unlabelled(self, blanks: Blanks) -> Array:
        """Whether each row lacks a label."""
        if self.holds_lists("label"):
            return np.array([any(item in blanks for item in np.ravel(cell).tolist()) for cell in self.lists("label")])
        columns = map(self.distinct, self.places["label"])
        return np.any([np.array([value in blanks for value in values])[codes] for codes, values in columns], 0)

    def _filled(self, place: int, blanks: Blanks) -> tuple[Array, list[Any]]:
        """As `distinct`, of a column that must have no gap."""
        codes, values = self.distinct(place)
        if (empty := np.array([value in blanks for value in values])[codes]).any():
            self.refuse(empty.argmax(), place, self._empty(place, values[codes[empty.argmax()]]))
        return codes, values[:-1]

    def labels(self, flag: str, blanks: Blanks, gaps: bool, classes: Sequence[Key] | None = None) -> Array:
        """(rows, columns) of labels by any names. With `gaps`, blank cells are None."""
        by_text = {as_text(label): label for label in classes or ()}

        def label_of(value: Any) -> Any:
            return None if value in blanks else by_text.get(as_text(value), as_label(value, self.mark or "."))

        columns = []
        for place in self.places[flag]:
            codes, values = self.distinct(place) if gaps else self._filled(place, blanks)
            self._refuse_spellings(place, values, label_of, blanks.names)
            labels = list(map(label_of, values))
            is_plain = len(self.places[flag]) == len(set(map(type, labels))) == 1
            columns.append(np.array(labels, None if is_plain else object)[codes])
        return np.column_stack(columns)

    def _refuse_spellings(
        self, place: int, values: list[Any], label_of: Callable[[Any], Any], given: Collection[str]
    ) -> None:
        """250.1 and 250.10 are one number, but two diagnoses. `given` are the labels as flags spell them."""
        spellings = {as_label(word): word for word in given if isinstance(as_label(word), float)}
        for value in (value for value in values if isinstance(value, str) and value not in BLANKS):
            spelling = as_code(value).replace(",", ".")
            if (other := spellings.setdefault(label_of(value), spelling)) != spelling:
                raise ValueError(
                    f"{self.path}, column {self.header[place].strip()!r}: {other!r} and {value!r} are one number, but "
                    "may be two labels. Spell each label in one way, in the flags too; to keep both, put a letter "
                    "before every label."
                )

    def only(self, flag: str) -> int:
        if len(self.places[flag]) != 1:
            raise ValueError(f"--{flag} must name one column here, not {', '.join(self.column_names(flag))}")
        return self.places[flag][0]

    def names(self, flag: str, several: bool, blanks: Blanks | None = None) -> Array:
        """As text, so that 007 is not 7. Of several columns, (rows, columns)."""
        columns = []
        for place in self.places[flag] if several else [self.only(flag)]:
            codes, values = self._filled(place, blanks or BLANKS_OF.get(flag, BLANKS))
            texts = list(map(as_text, values))
            present = set(texts)  # an accent may be written in two ways that look the same
            texts = [composed if (composed := normalize("NFC", text)) in present else text for text in texts]
            columns.append(np.array(texts, object)[codes])
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def one_hot(self, flag: str) -> Array:
        """The place of each row's 1."""
        marks = self.numbers(flag, truth=True)
        if (bad := ((marks == 1).sum(1) != 1) | ((marks != 0).sum(1) != 1)).any():
            problem = "one-hot labels need one 1 a row, and else 0. For several labels a row, use false_negative_rate."
            self.refuse(bad.argmax(), self.places[flag][0], problem)
        return marks.argmax(1)
