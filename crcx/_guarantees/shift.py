"""Covariate shift with known likelihood ratios: Angelopoulos et al. (2022), arXiv:2208.02814."""

from dataclasses import dataclass

from crcx._guarantees.base import Expected


@dataclass(frozen=True)
class Shift(Expected):
    name = "shift"
    title = "Weighted risk control, for covariate shift"
    assumption = (
        "Samples are independent, and only the distribution of their inputs has changed. The likelihood ratios are "
        "true and on one scale: estimated ones make the promise approximate. No sample was used to fit the model, "
        "and none has a loss above alpha with the largest set."
    )
    has_jump_bounds = False

    def promise(self, level: str) -> str:
        return (
            f"The expected loss on a new sample from the shifted distribution is at most {level}. The average is "
            "over calibration sets too, and nothing is promised for one sample or one subgroup."
        )
