"""Probe results with made-up numbers, which need no model."""

import math
import random

from stethos.studies.probe.result import ProbeResult

HOSTILE = (
    "</script><img src=x onerror=\"document.title='run'\"><!-- {{ 7*7 }} [red]x[/red] "
    "\\\"');alert(1)//\x1b[2J\u202e"
)
TAGS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"


def estimate(value, half=0.03):
    return {"value": value, "low": value - half, "high": value + half}


def probe_result(classes=("negative", "positive"), layers=13, points=200, full=False, **changes):
    """No `classes` means a numeric label; `full` adds every optional part."""
    rng = random.Random(0)
    metric = "accuracy" if classes else "r2"
    chance = 1 / len(classes) if classes else 0.0
    best = round((layers - 1) * 0.7)

    def strength(layer):
        return math.exp(-(((layer - best) / (0.55 * layers)) ** 2))

    def scores(level):
        ranking = {"auroc": estimate(0.5 + 0.46 * level, 0.02)} if classes else {}
        return {metric: estimate(chance + (0.92 - chance) * level), **ranking}

    def controlled(level):
        control = chance + rng.uniform(-0.015, 0.015)
        gap = scores(level)[metric]["value"] - control
        return scores(level) | {
            f"control_{metric}": estimate(control),
            "selectivity": estimate(gap),
        }

    def layer_scores(layer):
        if layer == 0 and layers > 1:
            return {"layer": 0, "defined": False}
        heads = [chance + (0.9 - chance) * strength(layer) * rng.random() for _ in range(12)]
        extra = {"compression": 1 + 2 * strength(layer), "heads": heads} if full else {}
        return {"layer": layer, **controlled(strength(layer)), **extra}

    labels = [classes[i % len(classes)] if classes else i / 7 for i in range(points)]
    angles = [math.tau * (i / len(classes) if classes else i / points / 2) for i in range(points)]
    noise = [(rng.gauss(0, 1), rng.gauss(0, 1)) for _ in range(points)]

    def frame(layer):
        reach = (1 + len(classes) / 2) * strength(layer)
        pairs = list(zip(angles, noise, strict=True))
        x = [reach * math.cos(angle) + dx for angle, (dx, _) in pairs]
        y = [reach * math.sin(angle) + dy for angle, (_, dy) in pairs]
        return {"layer": layer, "x": x, "y": y}

    fields = {
        "verdict": {
            "code": "encoded",
            "text": f"The model represents “sentiment”, most clearly at layer {best}: the probe "
            "scores 0.90 on held-out rows, above its control and every baseline.",
        },
        "notes": ["3 texts were cut to 512 tokens."],
        "provenance": {
            "model": "openai-community/gpt2",
            "fingerprint": "9f2c41d07be35a68c1e04d7792ab5f30",
            "data": "my reviews.csv",
            "data_hash": "51b7e0c3a94d28f6e7710bc45d9a3e82",
            "settings": {"text": "review", "label": "sentiment", "group": None, "seed": 0},
            "versions": {"stethos": "0.1.0", "torch": "2.13.0", "transformers": "5.17.0"},
        },
        "label": "sentiment",
        "classes": dict.fromkeys(classes, 500),
        "rows": 500 * max(len(classes), 2),
        "groups": 982,
        "unit": "text",
        "best_layer": best,
        "penalty": 100.0,
        "p_value": 0.001,
        "control": "shuffled labels",
        **controlled(0.96),
        "layers": [layer_scores(layer) for layer in range(layers)],
        "baselines": [
            {"name": name, **scores(level), "margin": estimate(0.44 - 0.46 * level), "beaten": True}
            for name, level in [("majority class", 0), ("length", 0.1), ("bag of words", 0.7)]
        ],
        "mistakes": [
            {
                "where": f"row {12 + 97 * i} of my reviews.csv",
                "text": "I wanted to hate this phone, and for a week I did. " * (1 + i),
                "label": classes[1] if classes else "4.5",
                "predicted": classes[0] if classes else "1.2",
                "confidence": 0.99 - i / 50 if classes else None,
            }
            for i in range(3)
        ],
        "view": {
            "texts": [f"Review number {i}." for i in range(points)],
            "labels": labels,
            "x_title": "Probe's score",
            "y_title": "Main direction of what is left",
            "layers": [frame(layer) for layer in range(min(1, layers - 1), layers)],
        },
    }
    if full:
        names = ["phones", "films", "restaurant reviews"]
        shared = {"shared_texts": 1, "shared_groups": 40}
        fields |= {
            "best_head": 3,
            "transfer": [
                {"name": "films.csv", "rows": 1000, "inverted": False, **scores(0.8)},
                {"name": "negated.csv", "rows": 300, "inverted": True, **scores(-0.05), **shared},
            ],
            "domains": [{"name": n, "rows": 333, "inverted": False, **scores(0.7)} for n in names],
            "transfer_matrix": {
                "names": names,
                "cells": [
                    [scores(1), scores(0.6), scores(-0.7)],
                    [scores(0.5), scores(0.9), scores(0.05)],
                    [None, scores(0.3), scores(0.8)],
                ],
            },
            "learning_curve": {
                "points": [{"rows": 25 * 2**i, **scores(1 - 0.6**i)} for i in range(6)],
                "gain": estimate(0.04, 0.02),
                "more_labels_help": True,
            },
        }
    return ProbeResult.model_validate(fields | changes)


def hostile_result():
    """A result with awkward text wherever a user's text can reach."""
    content = probe_result((HOSTILE, "__proto__", "constructor"), points=30, full=True).to_dict()
    content["view"] |= {"texts": [HOSTILE] * 30, "x_title": HOSTILE, "y_title": HOSTILE}
    content["provenance"] |= {"model": "m" + HOSTILE, "data": "d" + HOSTILE}
    content["provenance"]["settings"]["label"] = HOSTILE
    content["verdict"]["text"] = content["label"] = content["control"] = HOSTILE
    content["notes"] = [HOSTILE]
    content["mistakes"][0] |= {"text": HOSTILE, "where": HOSTILE}
    content["transfer_matrix"]["names"][0] = HOSTILE
    for part in ("baselines", "transfer", "domains"):
        content[part][1]["name"] = HOSTILE
    return ProbeResult.model_validate(content)
