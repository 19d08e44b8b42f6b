"""A hash of each row's values, whatever the file's format, and a shuffle that rests on those."""

import hashlib
from typing import Any

import numpy as np

from crcx._cli.cells import as_code
from crcx._cli.inputs import Inputs
from crcx._input.arrays import Array
from crcx._support import optional_module

VALUES, NAMES = ("scores", "label", "ratios"), ("predicted", "sample", "item", "by", "clusters")
VALUES_AT_ONCE = 1 << 22


def mixed(words: Array) -> Array:
    """SplitMix64's last step. A library's hash of an array may change between releases, and a state must not."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)


def _word(label: Any) -> int:
    return int.from_bytes(hashlib.blake2b(as_code(label).encode(errors="replace"), digest_size=8).digest())


def _words(values: Array) -> Array:
    """Floats count to 32 bits, since exporting a log again may move their last digits."""
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return (values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)  # -0 + 0 is 0
    codes, labels = optional_module("pandas", "files").factorize(values, use_na_sentinel=False)
    return np.array(list(map(_word, labels.tolist())), np.uint64)[codes]


def _hashes(column: Array, are_names: bool = True) -> Array:
    """One for each row. Unless they are names, whole numbers count as the floats that a gap would make of them."""
    if column.dtype == object and any(isinstance(cell, (list, np.ndarray)) for cell in column.flat):
        rows = list(map(np.ravel, column))
        values, sizes = np.concatenate(rows), np.array(list(map(len, rows)))
    else:
        values, sizes = column.ravel(), np.full(len(column), column.size // len(column))
    if values.dtype.kind in "fiub":
        values = values.astype(object if are_names else float)
    ends = np.cumsum(sizes)
    places = np.arange(1, len(values) + 1) - np.repeat(ends - sizes, sizes)
    sums = np.cumsum(np.append(np.uint64(0), mixed(_words(values) + mixed(places.astype(np.uint64)))))
    return sums[ends] - sums[ends - sizes]


def with_column(hashes: Array, column: Array, are_names: bool = True) -> Array:
    parts = np.array_split(column, min(len(column), 1 + column.size // VALUES_AT_ONCE))
    return mixed(hashes + np.concatenate([_hashes(part, are_names) for part in parts]))


def row_hashes(inputs: Inputs, times: Array) -> Array:
    hashes = mixed(_words(times.astype(float)))
    for flag in (*VALUES, *NAMES):
        if (column := inputs.column(flag)) is not None:
            hashes = with_column(hashes, column, flag in NAMES or (flag == "label" and inputs.on_classes))
    return hashes


def digest(hashes: Array) -> str:
    """Of rows in any order."""
    return f"{hashes.sum():016x}"


def shuffle_keys(inputs: Inputs, hashes: Array, seed: int) -> list[Array]:
    """The least significant first. They depend neither on the rows' order nor on where a log's runs stopped."""
    salt = np.uint64(seed % 2**64)
    samples, clusters = inputs.column("sample"), inputs.column("clusters")
    if samples is None:
        # Equal rows must fall apart, or their losses would come in a run. So each has its number among its equals.
        order = np.argsort(hashes)
        repeats = np.empty(len(hashes), np.uint64)
        repeats[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
        keys = [mixed(mixed(hashes ^ salt) + repeats)]
    else:
        keys = [mixed(_hashes(samples) ^ salt)]
    return keys if clusters is None else [*keys, mixed(_hashes(clusters) ^ salt)]
