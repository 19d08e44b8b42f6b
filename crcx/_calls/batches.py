"""Calibration sets larger than memory."""

import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from crcx._calls.calibrate import checked, named_options, result
from crcx._core.errors import flag, whole_number
from crcx._core.loss import Loss
from crcx._core.threads import check_workers
from crcx._results.calibration import Calibration
from crcx.losses._builtin import as_loss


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
    **options: Any,
) -> Calibration:
    """`calibrate` on (scores, labels) pairs that are read once, with the same result bit for bit.

    Batches may differ in size and image shape, and their buffers may be reused. `delta` and `inequality`
    are those of `calibrate`; `weights`, `clusters` and "betting" need all rows at once and are refused.

    Parameters
    ----------
    memory_limit
        The bytes of breakpoints, at 24 each, to keep in memory. The rest go to a temporary folder,
        which is always removed. With `curve=True`, all must fit in memory at the end.
    spill_dir
        Where to make that folder. Default: the system's temporary directory.
    progress
        Show a bar, where tqdm is installed.

    Examples
    --------
    >>> import crcx
    >>> batches = (([[score, 0.5]], [[1, 0]]) for score in (0.9, 0.7, 0.8, 0.6))
    >>> float(crcx.calibrate_batches(batches, loss="false_negative_rate", alpha=0.4).lambda_hat)
    0.7
    """
    from crcx._sources.batches import BatchSource, Spill  # tempfile is slow to import

    loss, curve, workers, chosen = as_loss(loss), flag(curve, "curve"), check_workers(workers), named_options(options)
    chosen.refuse_whole_input("batches")
    if spill_dir is not None and not os.path.isdir(spill_dir):
        raise NotADirectoryError(f"spill_dir must be a folder that exists, not {os.fspath(spill_dir)!r}")
    with ExitStack() as cleanup:
        spill = Spill(whole_number(memory_limit, "memory_limit", 0), spill_dir, cleanup)
        source = BatchSource(
            loss, _with_bar(batches, cleanup) if flag(progress, "progress") else batches, spill, workers
        )
        guarantee = chosen.guarantee(source.frame, alpha)
        source.read(guarantee.window(source.frame))
        return checked(result(source, guarantee, curve))


def _with_bar(batches: Iterable[Any], cleanup: ExitStack) -> Iterable[Any]:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        warnings.warn("progress=True shows no bar without tqdm: pip install tqdm", stacklevel=3)
        return batches
    return cleanup.enter_context(tqdm(batches, desc="crcx", unit="batch"))
