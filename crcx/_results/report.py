"""What a calibration promises, in plain words."""

from typing import TYPE_CHECKING

from crcx._core.loss import Description
from crcx._results.text import cell, paragraphs, unbroken

if TYPE_CHECKING:
    from crcx._results.calibration import Calibration


def describe(cal: "Calibration") -> Description:
    if cal.loss:
        return cal.loss._describe()
    lower, upper = cal.bounds
    direction = "falls" if cal._frame.cutoff else "rises"
    return Description(f"Your StepLosses, in [{lower:g}, {upper:g}].", f"Your own. They grow as lambda {direction}.")


def title(cal: "Calibration", scope: str = "") -> str:
    return cal._guarantee.title + scope + (f": {type(cal.loss).__name__}" if cal.loss else "")


def level(cal: "Calibration") -> str:
    units = cal.loss._in_units(cal.alpha) if cal.loss else ""
    return unbroken(f"alpha = {cal.alpha:g}") + (f" ({units})" if units else "")


def in_units(cal: "Calibration", text: str) -> str:
    return text.replace("{unit}", "cluster" if cal._data.clustered else "sample")


def terms(cal: "Calibration", promise: str) -> list[tuple[str, str]]:
    """The opening of every report."""
    loss, sets, classes = describe(cal)
    clusters = " A cluster's loss is the mean of its rows' losses." * cal._data.clustered
    return [
        ("Promise", in_units(cal, promise)),
        ("Assumes", in_units(cal, cal._guarantee.assumption)),
        ("Loss", loss + clusters),
        ("Sets", sets),
        ("Classes", classes),
        ("Method", in_units(cal, cal._guarantee.method())),
    ]


def data_line(cal: "Calibration") -> str:
    rows, shape, clustered = cal._data
    shaped = "" if shape is None else f" of shape {shape}"
    text = f"{cal.n:,} clusters, from {rows:,} rows{shaped}" if clustered else f"{cal.n:,} samples{shaped}"
    if rows > cal.n and not clustered:
        text += f"; {rows - cal.n:,} more of the {rows:,} rows were skipped"
    return text + (f"; total weight {cal._summary.mass:.6g}" if cal._guarantee.name == "drift" else "")


def report(cal: "Calibration") -> str:
    concern, promise = cal._concern(), cal._guarantee.promise(level(cal))
    if not cal.feasible:
        promise = f"No threshold meets {level(cal)}: infeasible. " + (
            "The largest sets are given, whose loss is the least possible as long as scores are finite."
            if cal._frame.vanishes and not cal._summary.end
            else "The largest sets are given, and nothing is promised unless their loss is always at most alpha."
        )
    elif cal._guarantee.concern(cal._frame, cal._summary, True, lambda _: ""):
        promise = f"Less than usual at {level(cal)}: see the warning."
    state = " (saturated: the smallest sets are good enough)" * cal.saturated
    entries = [
        *terms(cal, promise),
        ("Data", data_line(cal)),
        ("Threshold", f"lambda_hat = {float(cal.lambda_hat)!r}{state}"),
        ("Risk", f"{cell(cal.empirical_risk)} on the calibration data (empirical risk)"),
        *_tightness(cal, usual=concern is None),
        ("Warning", concern.text if concern else ""),
    ]
    return paragraphs(title(cal), entries)


def _tightness(cal: "Calibration", usual: bool) -> list[tuple[str, str]]:
    if not cal._guarantee.has_jump_bounds or not cal.n:
        return []
    if cal._jumps is None and cal._declared is None:
        return [("Tightness", "Not known without the curve. Calibrate with curve=True, or use assuming(M=...).")]
    if cal._declared is None:
        ties = f"M = {cal.M:,}, observed: the most {{unit}}s whose losses jump at one threshold."
    else:
        checked = "The data agree." if cal._jumps else "Without the curve, this was not checked."
        ties = f"M = {cal.M:,}, declared: at most M + 1 {{unit}}s ever jump at one threshold. {checked}"
    span = "(B-A)" if cal.bounds[0] else "B"
    bound = unbroken(f"(M+1){span}/n = {cal.jump_bound:.6g}")
    largest = f"The largest jump in risk is {cal.max_jump:.6g}; its" if cal._jumps else "The largest jump's"
    return [
        ("Ties", in_units(cal, ties)),
        ("Jumps", f"{largest} bound is {bound}."),
        ("Tightness", _lower_bound(cal, span, usual)),
    ]


def _lower_bound(cal: "Calibration", span: str, usual: bool) -> str:
    if not cal.feasible:
        return "The lower bound does not apply, since no threshold is feasible."
    if cal.saturated:
        return "The lower bound does not apply: the sets cannot shrink, so the risk may be far below alpha."
    floor = f" (raised to {cal.bounds[0]:g}, the least loss)" * (cal.risk_lower_bound == cal.bounds[0])
    inequality = f"{cal.risk_lower_bound:.6g} <= risk" + f" <= {cal.alpha:g}" * usual
    text = f"{unbroken(inequality)} in expectation. The lower bound is {unbroken(f'alpha - (M+2){span}/(n+1)')}{floor}"
    text += "; with M observed, it holds on average over calibration sets." if cal._declared is None else "."
    if cal._near_saturation():
        text += f" It {unbroken('may not apply')}: the smallest sets' risk is within three standard errors of alpha."
    return text
