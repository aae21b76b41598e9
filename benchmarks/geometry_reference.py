"""Curves and zones on GPT-2, beside those of the author's library on the same texts.

python benchmarks/geometry_reference.py REFERENCE_JSON
"""

import json
import sys
from pathlib import Path

import numpy as np

import stethos

if __name__ == "__main__":
    model = stethos.load("openai-community/gpt2")
    for run in json.loads(Path(sys.argv[1]).read_text())["runs"]:
        pairs = {"positive": run["positive"], "negative": run["negative"]}
        found = stethos.geometry(
            model, pairs, text="positive", contrast="negative", start_token=False, ablate=False
        )
        # The library counts blocks from 0, and reads the last after the final norm.
        errors = {
            name: np.abs(np.subtract(getattr(found, name)[first:-1], run[name][:-1])).max()
            for name, first in (("separation", 1), ("coherence", 1), ("angular_velocity", 2))
        }
        errors["last layer"] = abs(found.separation[-1] - run["last_separation_before_final_norm"])
        zones = [(z.start - 1, z.peak - 1, z.end - 1) for z in found.zones]
        same = zones == [(z["start"], z["peak"], z["end"]) for z in run["zones"]]
        print(
            f"{run['concept']}, {run['text_mode']}: {found.verdict.code}; largest differences "
            f"{', '.join(f'{name} {error:.0e}' for name, error in errors.items())}; "
            f"{'the same' if same else 'other'} zones"
        )
