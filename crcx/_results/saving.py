"""The saved form, which files and pickles share: small, versioned, strict JSON.

Loading imports and runs nothing that a file names. A field never goes or changes; a new one is `Added`.
"""

import copy
import dataclasses
import json
import math
import os
import re
import reprlib
import types
import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from crcx._guarantees.expected import GUARANTEES, Guarantee, RatioTable
from crcx._guarantees.fit import Fit, Jumps, Scope
from crcx._input.arrays import Array
from crcx._input.checks import between, one_of
from crcx._input.keys import Key, distinct_keys
from crcx._input.precision import PRECISIONS
from crcx._input.spec import InputSpec
from crcx._input.threads import MOST_SAMPLES
from crcx._solver.budget import Summary
from crcx._solver.engine import BY_NAME, parameters_of, with_order
from crcx._solver.traits import LossSpec, checked_spec
from crcx._support import FilePath, __version__, replacing

NOT_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
VERSION = 1
Record = dict[str, Any]
Pair = tuple[float, float]
Texts = tuple[str, ...]
# Files always hold these. Any other parameter of a built-in loss is left out where it has its default.
FIRST_PARAMETERS = {
    "false_negative_rate": "empty ignore",
    "hierarchical_distance": "parents classes logits",
    "interval_miss": "quantiles scaled",
    "miscoverage": "class_weights rule classes logits",
    "ordinal_divergence": "rule classes order logits cumulative",
    "ordinal_weighted": "class_weights rule classes order logits cumulative",
}
# What a file or a pickle means that lacks one of these, which is not its default today.
FORMER_DEFAULTS = {"box_miss": {"empty": "zero"}, "false_detections": {"empty": "zero"}}
T = TypeVar("T")
AnySaved = TypeVar("AnySaved", bound="Saved")
MOST_BYTES = 1 << 28


def plain(value: Any, nan: str | None = "nan") -> Any:
    """Numbers, strings, lists and objects. What has no such form raises TypeError."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else nan if math.isnan(value) else repr(value)
    if value is None or isinstance(value, (str, int)):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, nan) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item, nan) for item in value]
    raise TypeError(f"{value!r} has no JSON form")


class Nullable(NamedTuple):
    kind: Any


class Added(NamedTuple):
    """A field that came after the first release. Files lack it where it has its default."""

    kind: Any
    default: Any = None


class Form:
    """The saved fields of a record, each with an annotation, a `Form`, or a wrapper of either."""

    def __init__(self, make: Callable[..., Any], /, **fields: Any) -> None:
        self.make, self.fields = make, fields

    def write(self, record: Any) -> Record:
        written = {}
        for name, kind in self.fields.items():
            value = record[name] if isinstance(record, dict) else getattr(record, name)
            if isinstance(kind, Added) and value == kind.default:
                continue
            form = kind.kind if isinstance(kind, (Added, Nullable)) else kind
            written[name] = form.write(value) if isinstance(form, Form) and value is not None else plain(value)
        return written

    def read(self, record: Any) -> Any:
        return self.make(**{name: member(kind, record, name) for name, kind in self.fields.items()})


def typed(kind: Any, value: Any, name: str) -> Any:
    """`value` as the annotation `kind` describes it, or a ValueError that names the field."""
    if isinstance(kind, Form) and isinstance(value, dict):
        if unknown := set(value) - set(kind.fields):
            raise ValueError(f"{name} has the unknown field {min(unknown)!r}")
        return kind.read(value)
    if isinstance(kind, Nullable):
        return None if value is None else typed(kind.kind, value, name)
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin is types.UnionType and type(None) in arguments:
        return None if value is None else typed(arguments[0], value, name)
    if origin is types.UnionType and type(value) in arguments:
        return value
    if origin is tuple and isinstance(value, list) and (arguments[-1] is ... or len(arguments) == len(value)):
        return tuple(typed(arguments[0], item, name) for item in value)
    if kind is float and (type(value) in (int, float) or (isinstance(value, str) and value in NOT_FINITE)):
        return float(value)
    if type(value) is kind and (kind is not int or value >= 0):
        return value
    raise ValueError(f"{name} cannot be {reprlib.repr(value)}")


def member(kind: Any, record: Any, name: str) -> Any:
    if isinstance(kind, Added):
        return member(kind.kind, record, name) if name in record else kind.default
    if not isinstance(record, dict) or name not in record:
        raise ValueError(f"{name} is missing")
    return typed(kind, record[name], name)


def require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"the field {name} is damaged")


def parse(data: bytes | bytearray) -> Any:
    def refuse_constant(word: str) -> None:
        raise ValueError(f"{word} is not strict JSON")

    def without_repeats(pairs: list[tuple[str, Any]]) -> Record:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("an object has one field twice")
        return record

    try:
        return json.loads(data, parse_constant=refuse_constant, object_pairs_hook=without_repeats)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


LOSS_SPEC = Form(
    LossSpec,
    bounds=Pair,
    domain=Pair,
    cutoff=bool,
    binary=bool,
    vanishes=bool,
    monotone=bool,
    selective=bool,
    pooled=Added(bool, False),
    enveloped=Added(bool, False),
    unforced=Added(bool, False),
)
SUMMARY = Form(
    Summary,
    n=int,
    mass=float,
    start=float,
    squares=float,
    end=float,
    worst_end=float,
    lossless=Added(int),
    unreachable=Added(int),
)
DATA = Form(dict, rows=int, shape=tuple[int, ...] | None, clustered=bool)
NO_NAMES = dict.fromkeys(("columns", "label_columns", "axes"))
NAMES = Form(dict, **dict.fromkeys(NO_NAMES, Added(Texts)))
INPUTS = Form(
    dict,
    names=Added(NAMES, NO_NAMES),
    rank=Added(int),
    positive=Added(float),
    by_sample=Added(bool, False),
    negatives=Added(tuple[Key, ...], ()),
    dtype=Added(str),
    channels=Added(int),
)
FIT = Form(
    dict,
    lambda_hat=float,
    empirical_risk=float,
    feasible=bool,
    frame=LOSS_SPEC,
    summary=SUMMARY,
    data=DATA,
    jumps=Nullable(Form(Jumps, most_ties=int, largest=float)),
    declared_M=int | None,
    inputs=Added(INPUTS, INPUTS.read({})),
    remeasured=Added(bool, False),
    # Rows over a cap, and all rows; or empty intervals; or each model's answers, the right ones, and the last model's.
    # For detection: matched objects and all; then images with objects and no detection, and all with objects.
    counts=Added(tuple[int, ...], ()),
    scope=Added(Form(Scope, name=str, widened=bool)),
    gap=Added(Pair),
)


@cache
def _form_of(kind: type[Guarantee]) -> Form:
    added = {name: Added(own, getattr(kind, name)) for name, own in kind.added.items()}
    return Form(kind, **kind.saved, **added)


def write_fit(fit: Fit) -> Record:
    seen = fit.inputs._asdict()
    seen["names"] = {name: seen[name] for name in NO_NAMES}
    data = {"rows": fit.rows, "shape": fit.inputs.shape, "clustered": fit.clustered}
    fields = fit._asdict() | {"frame": fit.spec, "data": data, "inputs": {name: seen[name] for name in INPUTS.fields}}
    guarantee = {"name": fit.guarantee.name, **_form_of(type(fit.guarantee)).write(fit.guarantee)}
    return {"guarantee": guarantee, **FIT.write(fields)}


def read_fit(record: Record) -> Fit:
    fields = dict(member(dict, record, "guarantee"))
    kind = GUARANTEES[one_of(fields.pop("name", None), "guarantee", GUARANTEES)]
    values = FIT.read(record)
    data, seen = values.pop("data"), dict(values.pop("inputs"))
    fit = Fit(
        lambda_hat=np.float64(values.pop("lambda_hat")),
        guarantee=typed(_form_of(kind), fields, "guarantee"),
        spec=values.pop("frame"),
        inputs=InputSpec(data.pop("shape"), **seen.pop("names"), **seen),
        **data,
        **values,
    )
    spec, summary = fit.spec, fit.summary
    checked_spec(*spec.geometry).check_alpha(fit.guarantee.alpha)
    require(spec.domain[0] <= fit.lambda_hat <= spec.domain[1], "lambda_hat")
    require(
        summary.n <= MOST_SAMPLES and all(0 <= (part or 0) <= summary.n * (1 + 1e-9) for part in summary), "summary"
    )
    require(fit.inputs.dtype in (None, *PRECISIONS), "dtype")
    require(summary.mass > 0 or not fit.feasible, "feasible")
    require(max(fit.declared_M or 0, fit.jumps.most_ties if fit.jumps else 0) < 2**63, "jumps")
    return fit


def check_version(record: Record) -> None:
    if (version := member(int, record, "version")) != VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads {VERSION}. A newer one needs an upgrade."
        )


def read_ratio_table(fit: Fit, record: Record) -> RatioTable:
    points, sums = (read_array(record, name, float) for name in ("points", "sums"))
    finite = np.isfinite(points).all() and np.isfinite(sums).all() and len(sums) == len(points) + 1
    require(finite and (points[1:] > points[:-1]).all() and (sums[1:] <= sums[:-1]).all(), "points and sums")
    require(fit.summary.mass > 0, "summary")
    unit = between(member(float, record, "unit"), "unit", 0, math.inf)
    return RatioTable(fit.spec, fit.summary, fit.guarantee.alpha, fit.spec.mirror(fit.lambda_hat), unit, points, sums)


def read_array(record: Record, name: str, kind: Any) -> Array:
    given = record.get(name)  # a pickle holds an array, and a file a list
    return np.asarray(given if isinstance(given, np.ndarray) else member(tuple[kind, ...], record, name), kind)


def restored_ignore(value: Any) -> Any:
    """JSON has text for the numbers that are not finite."""
    if isinstance(value, list):
        return list(map(restored_ignore, value))
    return NOT_FINITE.get(value, value) if isinstance(value, str) else value


def loss_record(loss: Any) -> Record | None:
    if loss is None:
        return None
    parameters = {key: _parameter(value) for key, value in parameters_of(loss).items()}
    ancestors = {kind: name for name, kind in BY_NAME.items() if isinstance(loss, kind)}
    for kind, name in ancestors.items():
        if kind.__module__ != "crcx.losses":
            continue
        for field in dataclasses.fields(kind):
            always = field.name in FIRST_PARAMETERS.get(name, "").split() or field.default is dataclasses.MISSING
            default = FORMER_DEFAULTS.get(name, {}).get(field.name, field.default)
            if not always and parameters[field.name] == _parameter(default):
                del parameters[field.name]
    name = ancestors.get(type(loss), type(loss).__name__)
    if (inner := _wrapped(loss)) is not None:
        parameters["loss"] = loss_record(inner)
    return {"name": name, "builtin": type(loss) in ancestors, "parameters": parameters}


def _wrapped(loss: Any) -> Any:
    """A built-in loss that is made round another holds it as the parameter `loss`."""
    kinds = [kind for kind in BY_NAME.values() if isinstance(loss, kind) and kind.__module__ == "crcx.losses"]
    return loss.loss if any("loss" in kind.__dataclass_fields__ for kind in kinds) else None


def _parameter(value: Any) -> Any:
    try:
        return plain(sorted(value, key=repr) if isinstance(value, (set, frozenset)) else value)
    except TypeError:
        pass
    if hasattr(value, "__array__") and np.asarray(value).dtype != object:
        return plain(np.asarray(value))
    if isinstance(value, (Mapping, list, tuple)):
        return [_parameter(item) for item in (value.items() if isinstance(value, Mapping) else value)]
    # Of another object, only its printed form can be checked, less its address.
    return {"object": re.sub(r" at 0x\w+", "", repr(value))}


def recorded_loss(record: Record | None, given: Any) -> Any:
    if record is None:
        if given is not None:
            raise ValueError("it came from StepLosses, so there is no loss to check yours against")
        return None
    name = member(str, record, "name")
    parameters = member(dict, record, "parameters")
    if not member(bool, record, "builtin"):
        if given is None:
            raise ValueError(f"it was calibrated with your own loss, {name}. Pass that as loss=.")
        if loss_record(given) != record and loss_record(_like(given, parameters)) != record:
            raise ValueError(f"it was calibrated with the loss {name} and the parameters {parameters}, not {given!r}")
        return _like(given, parameters)
    nan = {"ignore": restored_ignore(parameters["ignore"])} if "ignore" in parameters else {}
    inner = {"loss": recorded_loss(member(dict, parameters, "loss"), _wrapped(given))} if "loss" in parameters else {}
    loss = BY_NAME[one_of(name, "the loss", BY_NAME)](**FORMER_DEFAULTS.get(name, {}) | parameters | nan | inner)
    require(loss_record(loss) == record, "loss")
    if given is not None and _like(given, parameters) != loss:
        raise ValueError(f"it was calibrated with the loss {loss!r}, not {given!r}")
    return loss


def _like(given: Any, parameters: Record) -> Any:
    """Calibration fills in an ordinal loss's order, which the user's copy may lack."""
    if (inner := _wrapped(given)) is not None and isinstance(record := parameters.get("loss"), dict):
        return dataclasses.replace(given, loss=_like(inner, member(dict, record, "parameters")))
    lacks_order = isinstance(given, tuple(BY_NAME.values())) and getattr(given, "order", ()) is None
    if lacks_order and parameters.get("order"):
        return with_order(given, distinct_keys(parameters["order"], "order"))
    return given


def _as_json(value: Any, name: str) -> Any:
    """Unlike `plain`, it refuses what would come back as something else."""
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"the keys of {name} must be text, not {odd[0]!r}")
        return {key: _as_json(item, f"{name}[{key!r}]") for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_json(item, f"{name}[{place}]") for place, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{name} is {value}, which JSON cannot hold. Give it as text, or as None.")
    if value is not None and not isinstance(value, (str, int, float)):
        raise TypeError(f"{name} is {reprlib.repr(value)}, which JSON cannot hold. Give it as text.")
    return value


class Saved:
    """What has a file. Its provenance is all that the file holds beside the object itself, and is replaced whole."""

    _provenance: Record = {"crcx_version": __version__}  # noqa: RUF012

    def _file_record(self) -> Record:
        raise NotImplementedError

    def _is_private(self) -> bool:
        return False

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of what its file was saved with; empty unless it was loaded."""
        return copy.deepcopy(self._provenance.get("metadata", {}))

    def save(self, path: FilePath, *, metadata: Mapping[str, Any] | None = None) -> None:
        """Write a JSON file, atomically, that `crcx.load` opens. A curve is left out.

        `metadata` is any JSON mapping, such as a model's id. It takes the place of any that was loaded.
        """
        if metadata is not None and not isinstance(metadata, Mapping):
            raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
        given = {} if metadata is None else {"metadata": _as_json(metadata, "metadata")}
        write_file(path, self._provenance | given | self._file_record(), self._is_private())


def provenance(saved: Saved) -> Record:
    return saved._provenance


def with_provenance(saved: AnySaved, fields: Record) -> AnySaved:
    vars(saved)["_provenance"] = fields  # results are frozen
    return saved


def remember(saved: Saved, **fields: Any) -> None:
    with_provenance(saved, saved._provenance | fields)


def opened_from(record: Record, saved: AnySaved) -> AnySaved:
    member(Added(dict), record, "metadata")
    member(Added(str), record, "crcx_version")
    own = {"format", *saved._file_record()}
    return with_provenance(saved, {name: value for name, value in record.items() if name not in own})


def own_fields(saved: Saved) -> Record:
    """All that its file holds but the provenance."""
    return plain(saved._file_record())


def write_file(path: FilePath, record: Record, private: bool) -> None:
    text = json.dumps(
        plain({"format": "crcx", "version": VERSION, "kind": record["kind"], **record}), indent=1, allow_nan=False
    )
    if len(text) >= MOST_BYTES:
        raise ValueError(f"the saved form would be above {MOST_BYTES:,} bytes, which load refuses. Pickle it instead.")
    with replacing(path, private) as draft:
        draft.write_text(text + "\n", "ascii")


def read_file(path: FilePath, read: Callable[[Record], T]) -> T:
    data = bytearray()
    with open(os.fspath(path), "rb") as file:
        too_large = os.fstat(file.fileno()).st_size > MOST_BYTES
        while not too_large and (block := file.read(1 << 20)):
            data += block
            too_large = len(data) > MOST_BYTES
    try:
        if too_large:
            raise ValueError(f"it is larger than {MOST_BYTES:,} bytes")
        record = parse(data)
        if not isinstance(record, dict) or record.get("format") != "crcx":
            raise ValueError("its format is not 'crcx'")
        check_version(record)
        return read(record)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load {os.fspath(path)} as a crcx calibration: {error}") from None
