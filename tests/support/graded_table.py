"""A table of real scores, and calls of every kind that 0.2.0's command line had. Its files are in adapters/saved."""

import numpy as np

from crcx import _demo

GRADES = "--scores p? --label grade --loss"
IDEAL = "--scores p4 --label ideal"
RELEASED = {
    "grades": f"{GRADES} ordinal_divergence --alpha 0.02",
    "groups": f"{GRADES} miscoverage --alpha 0.1 --delta 0.1 --inequality betting --by site",
    "classes": f"{GRADES} ordinal_weighted --alpha 0.2 --per-class",
    "drift": f"{GRADES} ordinal_cost --under 2 --alpha 0.2 --weights weight",
    "long": f"{IDEAL} --loss false_negative_rate --alpha 0.1 --sample patient --clusters ward",
    "walk": f"{IDEAL} --loss selective_risk --alpha 0.25 --delta 0.1 --seed 3",
    "ranks": f"{IDEAL} --loss selective_risk --alpha 0.25 --delta 0.1",
    "triage": "--scores p4 --label word --positive ideal --recall 0.95 --precision 0.8 --delta 0.1",
}


def graded_table():
    import pandas as pd

    p, cuts = (column[:1500] for column in _demo.diamonds())
    rows, grades = np.arange(1500), np.array(list(map(_demo.CUTS.index, cuts)))
    columns = {"grade": grades, "ideal": grades == 4, "word": np.where(grades == 4, "ideal", "other")}
    columns |= {"site": rows % 3 + 8, "patient": rows // 2, "ward": rows // 4, "weight": (rows + 1) / 1500}
    return pd.DataFrame(p).add_prefix("p").assign(**columns)
