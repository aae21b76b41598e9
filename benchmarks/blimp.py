"""BLiMP's subject-verb agreement pairs (github.com/alexwarstadt/blimp) as rows for the studies."""

import json
from pathlib import Path

_SINGULAR = {"is", "was", "has", "does"}
_PLURAL = {"are", "were", "have", "do"}


def number(good, bad):
    """Of the subject, from the verb that agrees with it."""
    stem = good.split()[0].removesuffix("n't")
    if stem in _SINGULAR | _PLURAL:
        return "singular" if stem in _SINGULAR else "plural"
    return "singular" if len(good) > len(bad) else "plural"


def agreement_rows(path):
    """`early` is decodable and irrelevant: whether the last word begins with a to l."""
    pairs = map(json.loads, Path(path).read_text().splitlines())
    return [
        {
            "text": (text := pair["one_prefix_prefix"]),
            "correct": " " + (good := pair["one_prefix_word_good"]),
            "wrong": " " + (bad := pair["one_prefix_word_bad"]),
            "number": number(good, bad),
            "early": text.split()[-1].lower() < "m",
        }
        for pair in pairs
    ]
