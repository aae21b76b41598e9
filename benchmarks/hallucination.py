"""How well each signal of `interrogate` finds made-up answers.

    python benchmarks/hallucination.py FOLDER [SET ...] [--every-signal] [--ensemble] [--fit]

The folder holds the files that docs/interrogate.md describes. Replies are cached, so a second run
draws nothing again.
"""

import argparse

import numpy as np
from qa_tasks import TASKS
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import stethos
from stethos.methods.graders import is_right
from stethos.studies.interrogate import risk
from stethos.studies.interrogate.options import ENTAILER, MODEL

SECOND_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def table(columns):
    """Markdown, from a dict of columns that are each a dict by row."""
    rows = dict.fromkeys(name for column in columns.values() for name in column)
    print(f"\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in rows:
        print(
            f"| {row} | {' | '.join(str(c.get(row, '')) for c in columns.values())} |", flush=True
        )


def summary(result):
    auroc = {name: estimate.value for name, estimate in result.auroc.items()}
    single = {name: auroc[name] for name in auroc.keys() - {"combined", "calibrated", "length"}}
    best = max(single, key=single.get)
    errors = (1 - auroc["combined"]) / (1 - auroc["interrogate"])
    return {
        "answers": len(result.answers),
        "made up": result.hallucination_rate,
        **result.auroc,
        "default risk": f"{auroc['combined']:.3f}",
        "less the best signal": f"{auroc['combined'] - single[best]:+.3f} ({best})",
        "1 - AUROC, over InterrogateLLM's": f"{errors:.2f}",
        "balanced accuracy of risk >= 0.5": _balanced(result),
        "balanced accuracy of cosine < 0.782": result.threshold_accuracy,
        "verdict": result.verdict.code,
    }


def _balanced(result):
    made_up, risks = np.array([(a.made_up, a.combined) for a in result.answers]).T
    return f"{np.mean([np.mean((risks >= 0.5)[made_up == kind] == kind) for kind in (0, 1)]):.2f}"


def pointing(result, rows):
    """Among answers with both right and wrong parts, how often the most doubtful is wrong."""
    hits, chance, wrong, risks = [], [], [], []
    for answer, row in zip(result.answers, rows, strict=True):
        parts = {p.text: not is_right("any", "", p.text, row["gold"]) for p in answer.parts}
        wrong += [parts[part.text] for part in answer.parts]
        risks += [part.risk for part in answer.parts]
        if len(set(parts.values())) == 2 and answer.doubtful:
            hits.append(parts[answer.doubtful])
            chance.append(np.mean([*parts.values()]))
    return {
        "AUROC over parts": f"{roc_auc_score(wrong, risks):.2f}",
        "half-true answers": len(hits),
        "the doubtful part is wrong": f"{np.mean(hits):.2f}",
        "a random part is wrong": f"{np.mean(chance):.2f}",
    }


def fit(result):
    """Centres, spreads and weights for the default risk."""
    names = [name for name in risk.TERMS if name in result.auroc]
    signals = np.array([[risk.transformed(a.signals)[n] for n in names] for a in result.answers])
    centres, spreads = signals.mean(0), signals.std(0)
    model = LogisticRegression(C=0.03).fit(
        (signals - centres) / spreads, [answer.made_up for answer in result.answers]
    )
    for row in zip(names, centres, spreads, model.coef_[0], strict=True):
        print("{}: centre {:.2f}, spread {:.2f}, weight {:.2f}".format(*row))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("sets", nargs="*", default=list(TASKS))
    parser.add_argument("--every-signal", action="store_true", help="add judge, entailer and probe")
    parser.add_argument("--ablate", action="store_true", help="add a fixed temperature")
    parser.add_argument("--ensemble", action="store_true", help=f"add {SECOND_MODEL} backward")
    parser.add_argument("--fit", action="store_true", help="fit the default risk on each set")
    parser.add_argument("--rows", type=int, help="only the first so many of each set")
    arguments = parser.parse_args()
    model = stethos.load(MODEL)
    extras = {"probe": arguments.every_signal, "ablate": arguments.ablate}
    extras |= {"judge": model, "entailer": ENTAILER} if arguments.every_signal else {}
    extras |= {"backward": [model, SECOND_MODEL]} if arguments.ensemble else {}
    signals, ablations, parts = {}, {}, {}
    for name in arguments.sets:
        rows, examples, options = TASKS[name](arguments.folder)
        rows = rows[: arguments.rows]
        result = stethos.interrogate(model, rows, examples=examples, **options, **extras)
        print(f"{name}: {result}", flush=True)
        signals[name] = summary(result)
        ablations[name] = {row.name: row.auroc for row in result.ablations}
        if name in ("books", "films"):
            parts[name] = pointing(result, rows)
        if arguments.fit:
            fit(result)
    for columns in filter(None, (signals, ablations, parts)):
        table(columns)


if __name__ == "__main__":
    main()
