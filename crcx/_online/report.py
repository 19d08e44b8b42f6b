"""What an online threshold promises, in plain words."""

from crcx._core.budget import Hints, rounded_up
from crcx._core.course import Course
from crcx._core.scorer import Scorer
from crcx._facts import Facts
from crcx._online.ledger import Ledger
from crcx._text import Report, unbroken


def _bound(facts: Facts, ledger: Ledger, hints: Hints) -> str:
    alpha, (least, most) = facts.guarantee.alpha, facts.frame.bounds
    bound = ledger.bound(alpha, (least, most))
    if bound is None:
        return (
            f"None: the promise is void. {ledger.unreachable:,} of the {ledger.n:,} samples cannot reach alpha even "
            f"with the {hints.safest} set, and such losses have voided it. The threshold still follows the data."
        )
    if bound >= most:
        return "None yet that says anything: it takes more labelled samples."
    own = "(alpha - A)" if least else "alpha"
    formula = unbroken(f"alpha + ({own} H + m (B - alpha)) / T")
    return (
        f"So far the mean loss is at most {rounded_up(bound)}. That is {formula}, with the horizon "
        f"{unbroken(f'H = {ledger.horizon:,}')}, {unbroken(f'T = {ledger.mass:,.10g}')}, and "
        f"{unbroken(f'm = {ledger.lateness:,}')} to allow for samples that were predicted before their labels came."
    )


def _threshold(facts: Facts, ledger: Ledger, samples: int, hints: Hints) -> str:
    boldest, safest = map(facts.frame.mirror, facts.frame.ends)
    sets = {boldest: f" (the {hints.boldest} sets)", safest: f" (the {hints.safest} sets)"}.get(facts.lambda_hat, "")
    level = ledger.level(facts.guarantee.alpha)
    return f"lambda_hat = {float(facts.lambda_hat)!r}{sets}, from the last {samples:,} samples at the level {level:.6g}"


def report(scorer: Scorer, facts: Facts, ledger: Ledger, course: Course, samples: int) -> Report:
    words = scorer.words()
    promise = (
        f"The long-run mean loss over the samples given to update is at most alpha = {facts.guarantee.alpha:g}, plus a "
        "term that shrinks as they add up, however the data drift. Nothing is promised for the next sample, nor for "
        "any short stretch."
    )
    assumed = (
        f"No sample's loss is above alpha with the {scorer.hints.safest} set. Each is given with the threshold that it "
        "was predicted with: pass used= if labels come late. Samples whose labels never come are not covered."
    )
    entries = [
        ("Promise", promise),
        ("Bound", _bound(facts, ledger, scorer.hints)),
        ("Seen", course.seen("sample")),
        ("Threshold", _threshold(facts, ledger, samples, scorer.hints)),
        ("Assumes", assumed),
        ("Loss", words.loss),
        ("Sets", words.sets),
        ("Classes", words.classes),
    ]
    return Report(f"Online risk control: {type(scorer.loss).__name__}", entries)
