"""Two published erasure results: agreement in GPT-2, and part of speech in BERT.

python benchmarks/replicate_erasure.py agreement regular_plural_subject_verb_agreement_1.jsonl
python benchmarks/replicate_erasure.py tags en_ewt-ud-dev.conllu [--mask-rate 0.15]
"""

import argparse

from blimp import agreement_rows

import stethos


def agreement(given):
    rows, model = agreement_rows(given.data), stethos.load("openai-community/gpt2")
    for label in ("number", "early"):
        result = stethos.erase(model, rows, label=label)
        print(f"{result.verdict.code}: {result}")
        show(
            result,
            "erased",
            "control",
            "effect_high",
            "probe_before",
            "probe_after",
            "probe_unseen",
        )
        print("all layers:", result.all_layers.erased, "control", result.all_layers.control)


def tags(given):
    """As in the LEACE paper, nothing is masked by default and every token is predicted."""
    model = stethos.load("google-bert/bert-base-uncased")
    for method in ("leace", "inlp"):
        result = stethos.erase(
            model,
            given.data,
            label="upos",
            method=method,
            mask_rate=given.mask_rate,
            judged=given.judged,
            controls=1,
            all_layers=False,
        )
        print(f"{method}, {result.judged_rows} sentences, clean {result.clean}: {result}")
        show(
            result, "rank", "erased", "random", "shuffled", "graded", "probe_before", "probe_after"
        )
        by_accuracy = min(result.layers, key=lambda row: row.erased.value).layer
        by_loss = min(result.layers, key=lambda row: row.graded.value).layer
        print(
            f"hurts accuracy most at layer {by_accuracy}, and loss at layer {by_loss}", flush=True
        )


def show(result, *columns):
    print(result.to_frame()[["layer", *columns]].round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["agreement", "tags"])
    parser.add_argument("data")
    parser.add_argument("--mask-rate", type=float, default=0)
    parser.add_argument("--judged", type=int, default=150)
    given = parser.parse_args()
    {"agreement": agreement, "tags": tags}[given.which](given)
