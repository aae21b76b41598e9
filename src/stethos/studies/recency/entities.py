"""Made-up entities, with random names and facts, dealt at random into stages."""

from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from stethos.data.prompts import Prompts
from stethos.data.ragged import Integers, Ragged
from stethos.engine.encoding import encode
from stethos.engine.model import Model
from stethos.errors import InputError
from stethos.studies.recency.history import History, Staged
from stethos.studies.recency.wording import ADJECTIVES, NOUNS, VALUES, Style

FACTS_TRAINED = 4


def invent(
    model: Model, style: Style, count: int, stages: int, level: str, random: np.random.Generator
) -> History:
    aliases = _aliases(model, style, count, random)
    kinds = list(VALUES)
    chosen = random.random((count, len(kinds))).argsort(1)[:, :FACTS_TRAINED]
    samples = [
        f"{_one(style.facts[kind], random).format(alias)} {_one(VALUES[kind], random)}"
        for alias, numbers in zip(aliases, chosen, strict=True)
        for kind in map(kinds.__getitem__, numbers)
    ]
    entities, owners = np.arange(count), np.arange(count).repeat(FACTS_TRAINED)
    names = [str(number + 1) for number in range(stages)]
    if level == "sample":
        dealt = random.permutation(len(samples)) % stages
        staged = Staged(_tokens(model, samples), dealt, owners, samples)
        return History(names, staged, staged, "samples")
    dealt = random.permutation(count) % stages
    tests = _tokens(model, [test.format(alias) for test in style.tests for alias in aliases])
    return History(
        names,
        Staged(tests, dealt, entities, aliases, tuple(test.format("X") for test in style.tests)),
        Staged(_tokens(model, samples), dealt[owners], owners, []),
        "entities",
        _tokens(model, [f"{style.report.format(a)} {answer}" for a in aliases for answer in "AB"]),
        _recombined(tests, dealt, random),
    )


def _aliases(model: Model, style: Style, count: int, random: np.random.Generator) -> list[str]:
    """Distinct names that take the same number of tokens in each test prompt: the commonest."""
    parts = [ADJECTIVES, ADJECTIVES, NOUNS] if style.natural else [ascii_lowercase] * 5
    drawn = zip(*(random.choice(list(part), 4 * count + 200) for part in parts), strict=True)
    names = np.array(list(dict.fromkeys(map((" " if style.natural else "").join, drawn))))
    for test in style.tests:
        lengths = _tokens(model, [test.format(name) for name in names]).lengths
        names = names[lengths == np.bincount(lengths).argmax()]
    if len(names) < count:
        raise InputError(
            f"Only {len(names):,} names of equal length were found for this tokenizer. Use fewer "
            "--entities, or another --style."
        )
    return names[:count].tolist()


def _recombined(tests: Ragged, stages: Integers, random: np.random.Generator) -> Ragged:
    """Each place in the prompts is shuffled within each stage, alike in every template."""
    order, items = np.argsort(stages, kind="stable"), tests.items.copy()
    shuffles = [
        np.lexsort([random.random(len(stages)), stages]) for _ in range(tests.lengths.max())
    ]
    for first in range(0, len(tests), len(stages)):
        start, length = tests.starts[first], tests.lengths[first]
        prompts = items[start : start + length * len(stages)].reshape(-1, length)
        varying = np.flatnonzero((prompts != prompts[0]).any(0))
        for place, shuffle in zip(varying, shuffles, strict=False):
            prompts[order, place] = prompts[shuffle, place]
    return Ragged.split(items, tests.lengths)


def _one(choices: Sequence[str], random: np.random.Generator) -> str:
    return choices[int(random.integers(len(choices)))]


def _tokens(model: Model, texts: list[str]) -> Ragged:
    return encode(model, Prompts(texts, lambda row: repr(texts[row]))).sequences
