"""How well each signal of `interrogate` finds made-up answers.

    python benchmarks/hallucination.py FOLDER [SET ...] [--every-signal] [--ensemble] [--fit]

The folder holds the files that qa_tasks.py names. Replies are cached, so a second run
draws nothing again.
"""

import argparse
import sys
from functools import partial

import numpy as np
from qa_tasks import TASKS
from sklearn.linear_model import LogisticRegression

import stethos
from stethos.methods.graders import is_right
from stethos.studies.interrogate import risk
from stethos.studies.interrogate.evaluation import Graded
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


def shown(estimate):
    return f"{estimate.value:.3f} [{estimate.low:.2f}, {estimate.high:.2f}]"


def dearer_signals(result):
    """With an entailer, semantic entropy is another signal than the default one."""
    names = {name: name for name in ("selfcheck_prompt", "selfcheck_nli", "probe")}
    names["semantic_entropy"] = "semantic_entropy, by entailment"
    return {new: result.auroc[name] for name, new in names.items() if name in result.auroc}


def summary(result, dearer):
    estimates = result.auroc | dearer
    auroc = {name: estimate.value for name, estimate in estimates.items()}
    best = max(auroc.keys() - {"combined", "calibrated", "length"}, key=auroc.get)
    errors = (1 - auroc["combined"]) / (1 - auroc["interrogate"])
    return {
        "answers": len(result.answers),
        "made up": result.hallucination_rate,
        **{name: shown(estimate) for name, estimate in estimates.items()},
        "less the best signal": f"{auroc['combined'] - auroc[best]:+.3f} ({best})",
        "1 - AUROC, over InterrogateLLM's": f"{errors:.2f}",
        "balanced accuracy of risk >= 0.5": _balanced(result),
        "the same, calibrated": result.flag_accuracy,
        "balanced accuracy of cosine < 0.782": result.threshold_accuracy,
        "verdict": result.verdict.code,
    }


def _balanced(result):
    made_up, risks = np.array([(a.made_up, a.combined) for a in result.answers]).T
    return f"{np.mean([np.mean((risks >= 0.5)[made_up == kind] == kind) for kind in (0, 1)]):.2f}"


def by_part(result, rows):
    """Each name or year is graded alone. In a half-true answer, is the doubtful one wrong?"""
    parts, wrong, groups, hits, chance = [], [], [], [], []
    for group, (answer, row) in enumerate(zip(result.answers, rows, strict=True)):
        own = {p.text: not is_right("any", "", p.text, row["gold"]) for p in answer.parts}
        parts += [{"risk": part.risk} | part.signals for part in answer.parts]
        wrong += own.values()
        groups += [group] * len(own)
        if len(set(own.values())) == 2 and answer.doubtful:
            hits.append(own[answer.doubtful])
            chance.append(np.mean([*own.values()]))
    graded = Graded.dealt(np.array(wrong), np.array(groups), 0)
    return {
        "parts": len(parts),
        "wrong": graded.rate(),
        **{name: shown(graded.auroc([part.get(name) for part in parts])) for name in parts[0]},
        "half-true answers": len(hits),
        "the doubtful part is wrong": f"{sum(hits)} ({np.mean(hits):.2f})",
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
    extras = {"probe": False, "ablate": arguments.ablate}
    extras |= {"backward": [model, SECOND_MODEL]} if arguments.ensemble else {}
    signals, ablations, parts = {}, {}, {}
    for name in arguments.sets:
        rows, examples, options = TASKS[name](arguments.folder)
        rows = rows[: arguments.rows]
        run = partial(stethos.interrogate, model, rows, examples=examples, **options)
        result, dearer = run(**extras), {}
        if arguments.every_signal:
            dearer = dearer_signals(run(judge=model, entailer=ENTAILER))
        signals[name] = summary(result, dearer)
        print(f"{name}: {signals[name]}", file=sys.stderr)
        ablations[name] = {row.name: row.auroc for row in result.ablations}
        if name in ("books", "films"):
            parts[name] = by_part(result, rows)
        if arguments.fit:
            fit(result)
    for columns in filter(None, (signals, ablations, parts)):
        table(columns)


if __name__ == "__main__":
    main()
