"""For PyTorch: combining the ranks' accumulators, and forming sets inside a model."""

import copy
import itertools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import numpy as np

from crcx import Accumulator, Binary, Calibration, PerClass
from crcx._input.arrays import Array
from crcx._input.precision import PRECISIONS, holds, rounded_up
from crcx._results.results import serving
from crcx._solver.engine import Engine, Wrapper
from crcx._support import optional_module
from crcx.losses._ordinal import OrdinalEngine

if TYPE_CHECKING:
    import torch
else:
    torch = optional_module("torch", "torch")

__all__ = ["Sets", "all_merge"]

_TYPES = ("float64", "float32", "float16", "bfloat16", None)  # the last is whole numbers
_RULES = (("weighted", "hull"), ("unforced", "hull"), ("divergence", "quantile"))


def all_merge(accumulator: Accumulator, group: "torch.distributed.ProcessGroup | None" = None) -> Accumulator:
    """Returns a new accumulator with the rows of every rank of `group`. Each rank must call it, and gets the same.

    Without a process group, it has this one's own rows. They travel pickled, so all must fit in each rank's memory.
    """
    if not isinstance(accumulator, Accumulator):
        raise TypeError(f"all_merge takes a crcx.Accumulator, not {type(accumulator).__name__}")
    merged = copy.copy(accumulator)
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return merged
    everyone = [accumulator] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(everyone, accumulator, group=group)
    merged.reset()
    for own in everyone:
        with own:
            merged.merge(own)
    return merged


def _innermost(engine: Engine) -> Engine:
    return _innermost(engine.inner) if isinstance(engine, Wrapper) else engine


class Sets(torch.nn.Module):
    """A module whose `forward(scores)` is `predict_mask`, or a decision's `predict`, on the scores' device.

    It takes cut-offs, per class or channel too; decisions; and the ordinal rules "hull" and "quantile" on
    probabilities. It passes `torch.export`, and casting a model does not move its thresholds. It looks at no value to
    refuse it, so a NaN score gets the safe answer: the set of least loss, or review.

    >>> import crcx, crcx.torch, torch
    >>> cal = crcx.calibrate(range(100), [1] * 100, loss="false_negative_rate", alpha=0.1)
    >>> crcx.torch.Sets(cal)(torch.tensor([8.0, 9.0]))
    tensor([False,  True])
    """

    def __init__(self, result: Calibration | PerClass | Binary) -> None:
        super().__init__()
        if not isinstance(result, (Calibration, PerClass, Binary)):
            raise TypeError(f"Sets takes a Calibration, a PerClass or a Binary, such as result[group], not {result!r}")
        engine, inputs, thresholds_for = serving(result)
        core = _innermost(engine)
        self.constants: dict[str, torch.Tensor] = {}
        self.calibrated, self.decides = inputs.dtype, isinstance(result, Binary)
        self.columns = len(thresholds_for(None)) if isinstance(result, PerClass) else inputs.classes(engine.fixed_shape)
        self.rule = core.rule[1] if isinstance(core, OrdinalEngine) and core.rule in _RULES else ""
        if self.rule:
            self._prepare_grades(core)
        elif not self.decides and engine.cut(0.0) is None:
            raise ValueError(
                "Sets takes cut-offs on the scores themselves, decisions, and the ordinal rules hull and quantile on "
                f"probabilities. For {engine.loss!r}, use the result's predict."
            )
        self.negates = bool(getattr(engine.loss, "lower_is_better", False))
        self.keeps_nan = not engine.words.shrinks
        self.refusals: dict[str | None, str] = {}
        for name in _TYPES:
            try:
                lams = np.array(thresholds_for(name), np.float64, ndmin=1)
            except ValueError as error:
                self.refusals[name] = str(error)
                continue
            held = "float64" if self.rule else name or "float64"
            limits = self._of_grades(core, lams) if self.rule else self._least_kept(engine, lams, held)
            self._keep(f"limits_{name}", limits, held)

    def _keep(self, name: str, values: Array, dtype: str) -> None:
        """Not as a buffer, which a cast would round, and a checkpoint of another calibration would replace."""
        self.constants[name] = torch.tensor(np.ascontiguousarray(values), dtype=getattr(torch, dtype))

    def _kept(self, name: str, like: "torch.Tensor") -> "torch.Tensor":
        return self.constants[name].to(like.device)

    def _apply(self, fn: Callable[["torch.Tensor"], "torch.Tensor"], recurse: bool = True) -> Self:
        """PyTorch's way to move and to cast a module. Its constants only move."""
        self.constants = {name: own.to(fn(own).device) for name, own in self.constants.items()}
        return self

    def _least_kept(self, engine: Engine, lams: Array, dtype: str) -> Array:
        if self.decides:  # an infinite score counts as the greatest finite one
            limits = rounded_up(np.where(lams <= -sys.float_info.max, -np.inf, lams), dtype)
            return np.where(lams == np.inf, np.nan, limits)
        cut = engine.cut(lams)
        assert cut is not None
        return rounded_up(np.maximum(cut.limits, -PRECISIONS[dtype].largest), dtype)

    def _prepare_grades(self, core: Engine) -> None:
        assert isinstance(core, OrdinalEngine)
        if core.loss.logits or core.loss.cumulative:
            raise ValueError("Sets takes the ordinal rules on probabilities. Calibrate on those, or use predict.")
        layout = core.columns.lay_out(len(core.loss.order))
        self.forces_start = core.family != "unforced"
        self.order, self.places = layout.columns.tolist(), np.argsort(layout.columns).tolist()
        self._keep("weights", layout.weights, "float64")

    def _of_grades(self, core: Engine, lams: Array) -> Array:
        """For each grade from the lowest, when it lies below the start and when above."""
        assert isinstance(core, OrdinalEngine)
        return np.concatenate(core.sides(np.broadcast_to(lams, len(self.order))[None, self.order]))

    def forward(self, scores: "torch.Tensor") -> "torch.Tensor":
        """Booleans in the scores' shape; or for a decision, 1, 0 or -1 for each case."""
        name = str(scores.dtype).removeprefix("torch.") if scores.is_floating_point() else None
        if name not in _TYPES or name in self.refusals:
            raise ValueError(self.refusals.get(name, f"Sets cannot compare scores of {name}. Use predict."))
        if self.decides and scores.shape[1:] not in ((), (1,)):
            raise ValueError(f"scores must have shape (n,), with one score a case, not {tuple(scores.shape)}")
        if self.columns and (scores.shape[1:2] != (self.columns,) or (self.rule and scores.ndim != 2)):
            raise ValueError(
                f"scores must have the {self.columns} calibrated classes on axis 1, not the shape {tuple(scores.shape)}"
            )
        scores = scores.double() if self.rule or name is None else scores
        limits = self._kept(f"limits_{name}", scores)
        if self.rule:
            is_finer = self.calibrated and name and not holds(self.calibrated, name)
            return self._intervals(_rounded(scores, str(self.calibrated)) if is_finer else scores, *limits)
        if self.decides:
            scores = scores.reshape(-1)
            return 2 * (scores >= limits[1]).to(torch.int8) - ((scores >= limits[0]) | scores.isnan()).to(torch.int8)
        limits = limits.reshape(-1, *[1] * (scores.ndim - 2)) if len(limits) > 1 else limits[0]
        scores = -scores if self.negates else scores
        return ~(scores < limits) if self.keeps_nan else scores >= limits

    def _intervals(self, scores: "torch.Tensor", below: "torch.Tensor", above: "torch.Tensor") -> "torch.Tensor":
        p = scores[:, self.order]
        if self.rule == "hull":
            heights = p * self._kept("weights", p)
            depths = torch.minimum(heights.cummax(1).values, heights.flip(1).cummax(1).values.flip(1))
        else:
            heights = depths = torch.minimum(_running_sum(p), _running_sum(p.flip(1)).flip(1))
        from_start = torch.arange(p.shape[1], device=p.device) - heights.argmax(1, keepdim=True)
        joins = (1 - depths <= torch.where(from_start < 0, below, above)) | p.isnan().any(1, keepdim=True)
        joins = joins | (from_start == 0 if self.forces_start else (from_start == 0) & ~joins.any(1, keepdim=True))
        return ((joins.cumsum(1) > 0) & (joins.flip(1).cumsum(1) > 0).flip(1))[:, self.places]


def _running_sum(p: "torch.Tensor") -> "torch.Tensor":
    """One term at a time, as the kernels add. A GPU's `cumsum` takes another order."""
    return torch.stack(list(itertools.accumulate(p.unbind(1))), 1)


def _rounded(values: "torch.Tensor", name: str) -> "torch.Tensor":
    """PyTorch's own cast to 16 bits rounds twice."""
    digits, least_exponent, _ = PRECISIONS[name]
    spacing = torch.ldexp(torch.ones_like(values), values.frexp().exponent.clamp(min=least_exponent) - digits)
    return (values / spacing).round() * spacing
