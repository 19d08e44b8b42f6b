"""Reproduces the mean test risks of Xu, Guo and Wei (2023): python tools/retinopathy_table.py scores.csv

The file has the columns grade and logit_0 to logit_4. The scores are the authors', in diabetes.csv at
github.com/yx8njit/ordinal-conformal-risk-control.
"""

import sys

import numpy as np

import crcx
from crcx.losses import OrdinalDivergence, OrdinalWeighted

ALPHAS = (0.02, 0.08, 0.14, 0.20)
PUBLISHED = {
    "weighted, equal": (OrdinalWeighted(rule="greedy"), (0.0198, 0.0794, 0.1402, 0.1499)),
    "weighted, 1, 1, 1, 2, 2": (OrdinalWeighted([1, 1, 1, 2, 2], rule="greedy"), (0.0199, 0.0801, 0.1401, 0.1485)),
    "divergence": (OrdinalDivergence(rule="greedy"), (0.0200, 0.0430, 0.0428, 0.0428)),
}


def main(path: str) -> int:
    table = np.genfromtxt(path, delimiter=",", names=True)
    shifted = np.column_stack([table[f"logit_{grade}"] for grade in range(5)])
    shifted -= shifted.min(1, keepdims=True)  # the authors normalise so, not by a softmax
    scores = shifted / shifted.sum(1, keepdims=True)
    gaps = []
    print("| crcx (published) |", *(f"α = {alpha} |" for alpha in ALPHAS), "\n|---|---|---|---|---|")
    for name, (loss, published) in PUBLISHED.items():
        risks = [crcx.validate(scores, table["grade"], loss=loss, alpha=alpha, seed=0).risk for alpha in ALPHAS]
        print(f"| {name} |", *(f"{ours:.4f} ({theirs:.4f}) |" for ours, theirs in zip(risks, published, strict=True)))
        gaps.append(np.abs(np.subtract(risks, published)).max())
    print(f"\nThe largest difference is {max(gaps):.4f}. Up to 0.002 is sampling noise.")
    return int(max(gaps) > 0.002)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
