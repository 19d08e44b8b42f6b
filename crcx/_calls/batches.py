"""Calibration sets larger than memory."""

import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from crcx._batched import Batched
from crcx._classwise import warn_of_members
from crcx._core.errors import flag, whole_number
from crcx._core.threads import using
from crcx._guarantees.options import named_options
from crcx._results.calibration import Calibration
from crcx._results.keyed import PerClass
from crcx._road import check
from crcx._rules import ByClass, Fixed
from crcx._sources.batches import for_each_batch
from crcx._sources.spill import Spill
from crcx.losses._builtin import as_scorer
from crcx.losses._loss import Loss


def calibrate_batches(
    batches: Iterable[Any],
    *,
    loss: Loss | str,
    alpha: float,
    curve: bool = False,
    workers: int | None = None,
    memory_limit: int = 128 * 2**20,
    spill_dir: "str | os.PathLike[str] | None" = None,
    progress: bool = False,
    per_class: bool = False,
    **options: Any,
) -> Any:
    """`calibrate` on (scores, labels) pairs that are read once, with the same result bit for bit.

    Batches may differ in size and image shape, and their buffers may be reused. `delta` and `inequality`
    are those of `calibrate`; `weights` and "betting" need all rows at once and are refused. A batch may have a
    third entry, its rows' clusters. The rows of a cluster must be consecutive, and may span batches.

    Parameters
    ----------
    memory_limit
        The bytes of breakpoints, at 24 each, to keep in memory. The rest go to a temporary folder,
        which is always removed. With `curve=True`, all must fit in memory at the end.
    spill_dir
        Where to make that folder. Default: the system's temporary directory.
    progress
        Show a bar, where tqdm is installed.
    per_class
        Give the result of `calibrate_per_class`.

    Examples
    --------
    >>> import crcx
    >>> batches = (([[score, 0.5]], [[1, 0]]) for score in (0.9, 0.7, 0.8, 0.6))
    >>> float(crcx.calibrate_batches(batches, loss="false_negative_rate", alpha=0.4).lambda_hat)
    0.7
    """
    scorer = as_scorer(loss)
    curve = flag(curve, "curve")
    chosen = named_options(options)
    if chosen.clusters is not None:
        raise ValueError("clusters cannot be an option of batches: give each batch its rows' as a third entry")
    if chosen.needs_memory:
        raise ValueError(f"{chosen.needs_memory} cannot be used with batches: it needs all the rows in memory")
    if spill_dir is not None and not os.path.isdir(spill_dir):
        raise NotADirectoryError(f"spill_dir must be a folder that exists, not {os.fspath(spill_dir)!r}")
    with using(workers), ExitStack() as cleanup:
        spill = Spill(whole_number(memory_limit, "memory_limit", 0), spill_dir, cleanup)
        batched = Batched(scorer, alpha, chosen, spill, flag(per_class, "per_class"))
        batches = _with_bar(batches, cleanup) if flag(progress, "progress") else batches
        for_each_batch(batches, ["scores", "labels"], batched.add)
        found = batched.solve(curve)
    if not per_class:
        check(found[None], scorer.hints)
        return Calibration(batched.scorer.loss, Fixed(found[None]))
    rule = ByClass(found, batched.one_label_a_row)
    warn_of_members(scorer, rule)
    return PerClass(batched.scorer.loss, rule)


def _with_bar(batches: Iterable[Any], cleanup: ExitStack) -> Iterable[Any]:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        warnings.warn("progress=True shows no bar without tqdm: pip install tqdm", stacklevel=3)
        return batches
    return cleanup.enter_context(tqdm(batches, desc="crcx", unit="batch"))
