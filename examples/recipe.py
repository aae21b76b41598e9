"""What the three recipes share: their arguments, and how they print a study."""

import argparse
import re
from pathlib import Path

import numpy as np

import stethos
from stethos.data.splits import numbered
from stethos.stats import measures


def start(description, data_help):
    """The arguments, the model, and a seeded source of choices."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=data_help)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs", Path(parser.prog).stem))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    return given, stethos.load(given.model), np.random.default_rng(given.seed)


def column(rows, name):
    return np.array([row[name] for row in rows])


def mean(values, groups):
    """With a 95% interval that treats each group as one observation."""
    return measures.mean(np.asarray(values, float), numbered(groups)).estimate()


def overlap_auroc(questions, contexts, matches, groups):
    """The share of a question's words that its context has. A bag of words cannot see this."""

    def words(text):
        return set(re.findall(r"[^\W_]{4,}", text.lower()))

    pairs = zip(map(words, questions), map(words, contexts), strict=True)
    shares = np.array([len(asked & given) / max(len(asked), 1) for asked, given in pairs])
    return measures.auroc(shares, np.asarray(matches, bool), numbered(groups)).proportion()


def show_probe(result):
    print(f"\nprobe, {result.rows} rows in {result.groups} groups: {result.verdict.code}: {result}")
    print(f"  AUROC {result.auroc}, accuracy {result.accuracy}, control {result.control_accuracy}")
    for baseline in result.baselines[1:]:
        print(f"  baseline, {baseline.name}: AUROC {baseline.auroc}")
    for found in result.domains:
        print(f"  template left out, {found.name}: AUROC {found.auroc}")
    for found in result.transfer:
        print(f"  test rows: AUROC {found.auroc}")


def show_steering(result):
    print(
        f"\nsteer, layer {result.layer}, {result.judged_rows} rows: {result.verdict.code}: {result}"
    )
    for dose in result.doses:
        print(f"  {dose.strength:+g}: {dose.response}, random {dose.random}, harm {dose.harm}")
