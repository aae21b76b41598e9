"""Geometric Evolution Maps on three small models, in-sample and held-out.

python benchmarks/geometry_replication.py FOLDER_OF_CONCEPTS OUT

Each JSON Lines file is a concept, with the fields pair, topic, label and text. One pair is drawn
from each topic, and its texts are cut to their first sentence. A model already in OUT is not run.
"""

import json
import random
import re
import sys
from pathlib import Path
from statistics import fmean, median

import stethos
from stethos.studies.geometry import summary

# Each model's template. Pythia's state at a text's first full stop is 25 times the usual size and
# says little of the text, so it is given an earlier one than the one that is read.
MODELS = {
    "openai-community/gpt2": None,
    "EleutherAI/pythia-160m": "Read this. {text}",
    "HuggingFaceTB/SmolLM2-135M": None,
}
SENTENCE = re.compile(r".{30,}?[.!?](?=\s|$)|.+", re.DOTALL)  # 30 characters get past "Dr."


def sampled(file):
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    random.Random(0).shuffle(order := list(rows))
    chosen = set({row["topic"]: row["pair"] for row in order}.values())
    return [
        row | {"concept": file.stem, "text": SENTENCE.match(row["text"])[0]}
        for row in rows
        if row["pair"] in chosen
    ]


def summarise(every_cell):
    contests = list(summary.contests(every_cell))
    print(summary.verdict(every_cell, contests).text)
    for model in (*MODELS, None):
        cells = [cell for cell in every_cell if model in (None, cell.model)]
        cosines = [cell.entry_exit_cosine for cell in cells]
        print(
            f"{model or 'all'}: entry-exit cosine {fmean(cosines):.3f} (shuffled "
            f"{fmean(cell.entry_exit_cosine_null for cell in cells):.3f}), under 0.5 in "
            f"{sum(cosine < 0.5 for cosine in cosines)} of {len(cells)}; "
            f"{sum(cell.verdict == 'settles' for cell in cells)} settle"
        )
    for scored in ("in_sample", "ablation"):
        every = [study for cell in every_cell if (study := getattr(cell, scored))]
        studies = [study for study in every if not study.arms["handoff"].at_readout]
        print(f"{scored}, medians over {len(studies)} of {len(every)} cells:")
        print(f"  floor {median(study.floor for study in studies):.3f}")
        for name in ("handoff", "peak", "late", "last", "depth", "shuffled", "random"):
            arms = [study.arms[name] for study in studies]
            print(
                f"  {name}: removes {1 - median(a.retained.ablated.value for a in arms):.2%}, "
                f"divergence {median(a.divergence.ablated.value for a in arms):.4f}"
            )
    for record in (*contests, *summary.depths(every_cell)):
        print(record)


if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    rows = [row for file in sorted(folder.glob("*.jsonl")) for row in sampled(file)]
    cells = []
    for model, template in MODELS.items():
        own = out / Path(model).name
        if not (own / "result.json").exists():
            stethos.geometry(
                model,
                rows,
                concept="concept",
                pair="pair",
                group="topic",
                template=template,
                max_tokens=48,
                truncate=True,
                in_sample=True,
                controls=2,
                out=own,
            )
        cells += stethos.load_result(own).cells
    summarise(cells)
