"""How often `geometry` claims a concept in noise that has heavy tails and carries across layers.

python benchmarks/geometry_noise.py
"""

from collections import Counter

import numpy as np

import stethos

ROWS, RUNS = np.arange(120), 200
DESIGNS = {
    "pairs": {"label": ROWS % 2, "pair": ROWS // 2},
    "groups of one label": {"label": ROWS // 6 % 2, "group": ROWS // 6},
    "one row in six positive": {"label": (ROWS % 6 == 0).astype(int), "group": ROWS},
}

if __name__ == "__main__":
    for name, table in DESIGNS.items():
        verdicts = Counter()
        for seed in range(RUNS):
            random = np.random.default_rng(seed)
            states = random.standard_t(4, (len(ROWS), 7, 32)).cumsum(1)
            states += random.normal(size=(len(ROWS), 1, 32))[table.get("group", ROWS // 2)]
            verdicts[stethos.geometry(states, table, seed=seed).verdict.code] += 1
        print(f"{name}: {dict(verdicts)}")
