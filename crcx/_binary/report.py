"""What two thresholds promise, in plain words."""

import math
import sys

from crcx._binary.cuts import Cuts, Side
from crcx._binary.evaluation import RATES
from crcx._guarantees.ceiling import USUAL_DELTA
from crcx._text import Entries, Report, unbroken


def idleness(side: Side) -> str:
    decision = "negative" if side.target.side == "lower" else "positive"
    return f"No case is called {decision}, since {side.name} {side.level:.15g} is not certified there. {side.idle}"


def _promise(side: Side, cuts: Cuts) -> str:
    target = side.target
    meaning = f"{target.meaning}, as a mean over clusters" if cuts.seen.clusters else target.meaning
    claim = f"{side.name} is at least {side.level:.15g}"
    if side.delta is None:
        return (
            f"On average, {claim}: that is {meaning}. The average is over calibration sets too, so this one may land "
            "a little below."
        )
    claim = claim if target.monotone else f"either nothing is certified or {claim}"
    return f"With probability at least {1 - side.delta:.15g} over calibration sets, {claim}: that is {meaning}."


def _comparisons(cut: float) -> tuple[str, str]:
    """When a score is below the cut, and when it is not. Infinite scores count as the nearest finite ones."""
    if cut <= -sys.float_info.max:
        return "Never.", "Always."
    if cut == math.inf:
        return "Always.", "Never."
    return unbroken(f"score < {cut!r}"), unbroken(f"score >= {cut!r}")


def _decisions(cuts: Cuts) -> Entries:
    negative, _ = _comparisons(cuts.lower)
    _, positive = _comparisons(cuts.upper)
    share = cuts.seen.rates[RATES.index("reviewed")]
    review = f"All others: {share:.1%} of the calibration cases." if cuts.lower < cuts.upper else "None: 0% of cases."
    return [("Positive", positive), ("Negative", negative), ("Review", review)]


def report(cuts: Cuts) -> Report:
    seen = cuts.seen
    deciding = [side for side in cuts.sides if not side.idle]
    entries = [("Promise", _promise(side, cuts)) for side in deciding]
    if cuts.delta is not None and len(deciding) == 2:
        entries.append(
            ("", f"Both hold together with probability at least {1 - cuts.delta:.15g} (delta = {cuts.delta:g}).")
        )
    units = "clusters" if seen.clusters else "cases"
    if cuts.delta is None:
        chance = f"With probability {1 - USUAL_DELTA:g}"
        for side in deciding:
            least = math.floor(side.least_share(bool(seen.clusters)) * 1e4) / 1e4
            entries.append(("At worst", f"{chance}, {side.name} is at least {least:g}, if {units} are i.i.d."))
    drawn = "exchangeable (drawn alike)" if cuts.delta is None else "independent and drawn alike (i.i.d.)"
    assumed = f"The calibration {units} and new ones are {drawn}, and none was used to fit the model."
    if walked := [side.name for side in deciding if not side.target.monotone]:
        assumed += f" The promise on {' and '.join(walked)} holds only while the prevalence stays the same: that is "
        assumed += "the share of cases that are positive."
    data = f"{seen.cases:,} cases" + (f" in {seen.clusters:,} clusters" if seen.clusters else "")
    rates = [f"{name} {rate:.4g}" for name, rate in zip(RATES[:-1], seen.rates, strict=False) if not math.isnan(rate)]
    entries += [
        *_decisions(cuts),
        ("Assumes", assumed),
        ("Data", f"{data}; {seen.positives:,} are positive, with the label {cuts.labels.positive!r}"),
        ("Seen", f"On those: {', '.join(rates)}."),
        *(("Warning", idleness(side)) for side in cuts.sides if side.idle),
    ]
    return Report("Yes-or-no decisions", entries)
