"""Writes the demo's scores: python tools/make_demo_scores.py path/to/plotnine/data/diamonds.csv"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from crcx import _demo

KEPT = 4000


def main(source: str) -> None:
    diamonds = pd.read_csv(source).drop_duplicates().sample(frac=1, random_state=0)
    features = diamonds[["carat", "depth", "table", "price", "x", "y", "z"]].to_numpy()
    cuts = diamonds["cut"].map(_demo.CUTS.index).to_numpy()
    model = HistGradientBoostingClassifier(random_state=0).fit(features[KEPT:], cuts[KEPT:])
    table = np.column_stack([cuts[:KEPT], model.predict_proba(features[:KEPT])])
    header = "cut," + ",".join(f"p{grade}" for grade in range(len(_demo.CUTS)))
    np.savetxt(Path(_demo.__file__).with_name("diamonds.csv"), table, "%.6g", ",", header=header, comments="")


if __name__ == "__main__":
    main(sys.argv[1])
