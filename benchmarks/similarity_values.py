"""Check the measures against the values that other projects return on the same matrices.

python benchmarks/similarity_values.py FOLDER

The folder has pairs.npz (keys NAME_x and NAME_y) and expected.json, whose entries each give a
`measure`, its `source`, and `values` by pair.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np

import stethos

# Their name for a quantity: our measure, its settings, and their quantity in terms of ours.
OURS = {
    "cka_linear": ("cka_biased", {}, float),
    "cka_debiased": ("cka", {}, float),
    "cka_angular": ("cka_biased", {}, math.acos),
    "cka_rbf_1.0": ("cka_rbf_biased", {}, float),
    "cka_rbf_0.5": ("cka_rbf_biased", {"bandwidth": 0.5}, float),
    "cka_rbf_1.0_debiased": ("cka_rbf", {}, float),
    "cka_rbf_0.5_debiased": ("cka_rbf", {"bandwidth": 0.5}, float),
    "procrustes_similarity": ("procrustes", {}, float),
    "procrustes_angular": ("procrustes", {}, math.acos),
    "procrustes_distance_normalised_squared": ("procrustes", {}, lambda s: 2 - 2 * s),
    "procrustes_disparity": ("procrustes", {}, lambda s: 1 - s * s),
    "cca_mean": ("svcca", {"variance": 1.0}, float),
    "pwcca_distance_xy": ("pwcca", {}, lambda s: 1 - s),
    "rsa_correlation_spearman": ("rsa", {}, float),
    "mutual_knn_5": ("mutual_knn", {"k": 5}, float),
    "mutual_knn_10": ("mutual_knn", {}, float),
}


def main(folder):
    pairs = np.load(folder / "pairs.npz")
    exact, offset = [], []
    for entry in json.loads((folder / "expected.json").read_text())["entries"]:
        if entry["measure"] not in OURS:
            continue
        measure, settings, convert = OURS[entry["measure"]]
        for pair, expected in entry["values"].items():
            if expected is None:
                continue
            x, y = pairs[f"{pair}_x"], pairs[f"{pair}_y"]
            score = stethos.similarity(x, y, measure, **settings)
            exact.append((abs(convert(score) - expected), entry["measure"], pair))
            if measure != "mutual_knn":  # cosines change with an offset, by definition
                moved = ((array + 100).astype(np.float32) for array in (x, y))
                error = abs(stethos.similarity(*moved, measure, **settings) - score)
                offset.append((error, entry["measure"], pair))
    print(f"float64: {len(exact)} values, the largest error {max(exact)}")
    print(f"float32 with 100 added: {len(offset)} values, the largest error {max(offset)}")
    return max(exact)[0] > 1e-9 or max(offset)[0] > 1e-4


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
