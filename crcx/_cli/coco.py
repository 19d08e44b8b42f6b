"""Detection on the command line: COCO's results, and its annotations."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import crcx
from crcx import losses
from crcx._cli.delimited import as_utf8, text_bytes
from crcx._cli.problem import FLAGS, extra_flags, innermost
from crcx._support import replacing

DETECTION = (losses.MissedObjects, losses.FalseDetections, losses.BoxMiss)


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


def predict(arguments: Namespace, result: Any) -> None:
    """The results as they came, each with `crcx_keep`, or with `crcx_bbox` for its grown box."""
    _refuse_columns(arguments)
    if extra_flags(result):
        raise ValueError("COCO's results have no column for groups or ratios. Use predict in Python.")
    if arguments.output and Path(arguments.output).suffix.lower() != ".json":
        raise ValueError("--output must end in .json, for COCO results")
    fields = ["score", "category_id"] if isinstance(result, Mapping) else ["score"]
    try:
        entries = json.loads(Path(arguments.file).read_bytes())
        rows = [[*entry["bbox"], *(entry[field] for field in fields)] for entry in entries]
        boxes = np.array(rows, float).reshape(len(entries), 1, 4 + len(fields))
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        problem = f"one has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{arguments.file} must be a list of detections, each with bbox and {' and '.join(fields)}: {problem}"
        ) from None
    boxes[..., 2:4] += boxes[..., :2]
    try:
        sets = result.predict(boxes)[:, 0]  # a detection's set does not depend on the others of its image
    except ValueError as error:
        row = getattr(error, "row", 0)
        problem = "it has a NaN, an infinite corner, a negative width or height, or a category that is not whole"
        raise ValueError(f"{arguments.file}, entry {row}, image {entries[row].get('image_id')!r}: {problem}") from None
    name = "crcx_keep" if sets.dtype == bool else "crcx_bbox"
    values = sets.astype(int) if sets.dtype == bool else np.column_stack([sets[:, :2], sets[:, 2:] - sets[:, :2]])
    if not np.isfinite(values).all():
        raise ValueError(
            "the calibration had too few images, or none of a class, so boxes are infinite, which JSON cannot hold"
        )
    text = json.dumps([entry | {name: value} for entry, value in zip(entries, values.tolist(), strict=True)])
    if not arguments.output:
        print(text)
        return
    with replacing(arguments.output) as draft:
        draft.write_text(text + "\n", "ascii")
    done = {"rows": len(entries), "output": arguments.output}
    print(json.dumps(done) if arguments.json else f"Wrote {len(entries):,} detections to {arguments.output}")
