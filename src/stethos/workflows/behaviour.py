"""What a model does on some texts, measured without any edit and under each of many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from stethos.data.prompts import Prompts
from stethos.data.ragged import Integers, Ragged
from stethos.engine.editing import Positions, editing
from stethos.engine.edits import Variant
from stethos.engine.model import Model
from stethos.engine.readouts import Head, class_logits
from stethos.engine.sweeps import sweep
from stethos.errors import InputError
from stethos.notices import progress
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure


@dataclass(frozen=True)
class Scores:
    """Arrays are [1 + variants, items], the unedited model first. An item is a text or a token."""

    name: str
    values: Array
    graded: Array  # the evidence behind each value: log-odds or log-probability, where there is one
    rows: Integers  # the text of each item
    chance: float  # what a model without the behaviour would score
    kind: str = "rate"  # or "loss", which is better when lower, or "score"

    def estimate(self, measure: Measure) -> Estimate:
        return measure.proportion() if self.kind == "rate" else measure.estimate()


Behaviour = Callable[[Sequence[Variant]], Scores]
"""A variant's marks are on the tokens of the texts that the behaviour was made for."""


def choice(
    model: Model,
    prompts: Prompts,
    rows: Integers,
    texts: Ragged,
    options: tuple[Sequence[str], Sequence[str]],
    *,
    onward: bool = False,
) -> Behaviour:
    """Whether the first continuation is the likelier. `texts` are the tokens of these rows.

    With `onward`, edits also apply to the continuations' own tokens.
    """
    if not model.causal:
        raise InputError(
            f"{model.name} does not continue text. Use a decoder, or another behaviour."
        )
    head = Head(model)
    ends = Ragged.join(_continuation(model, prompts, rows, option) for option in options)
    owners = np.tile(np.arange(len(rows)), 2)
    lengths = texts.lengths[owners]
    if len(long := np.flatnonzero(lengths + ends.lengths - 1 > model.context())):
        raise InputError(
            f"The text of {prompts.where(int(rows[owners[long[0]]]))} and its continuation are "
            f"over the limit of {model.context():,} tokens. Shorten it, or lower --max-tokens."
        )
    sequences = Ragged.of([[*texts[row], *ends[k][:-1]] for k, row in enumerate(owners)])
    inside = sequences.positions < lengths[sequences.owners]
    source = texts.indices(owners)
    # The first tokens of the two are predicted at one place, where the normaliser cancels.
    readout = head.log_probabilities(ends.items, relative=ends.positions == 0)

    def extended(marks: Integers) -> Integers:
        longer = np.full_like(sequences.items, onward)
        longer[inside] = marks[source]
        return longer

    def measure(variants: Sequence[Variant]) -> Scores:
        longer = _remarked(variants, extended)
        reads = np.flatnonzero(sequences.positions >= lengths[sequences.owners] - 1)
        found = sweep(sequences, reads, readout, longer).double().numpy()
        first, second = np.split(np.add.reduceat(found, ends.starts, axis=1), 2, axis=1)
        odds = first - second
        name = "Rate of preferring the correct continuation"
        return Scores(name, (odds > 0) + (odds == 0) / 2, odds, np.arange(len(rows)), 0.5)

    return measure


def _continuation(model: Model, prompts: Prompts, rows: Integers, ends: Sequence[str]) -> Ragged:
    """The tokens that each end has after its text, since alone it may be given a space."""

    def tokens(texts: list[str]) -> list[list[int]]:
        return model.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]

    texts = ["" if prompts.chats else prompts.texts[row][-200:] for row in rows]
    after = [ends[row] for row in rows]
    joined = tokens([text + end for text, end in zip(texts, after, strict=True)])
    found = [
        whole[len(start) :] if whole[: len(start)] == start else alone
        for start, whole, alone in zip(tokens(texts), joined, tokens(after), strict=True)
    ]
    for row, ids in zip(rows, found, strict=True):
        if not ids or max(ids) >= model.vocabulary:
            where = prompts.where(int(row))
            raise InputError(f"The model has no tokens for a continuation of {where}. Change it.")
    return Ragged.of(found)


def masked(model: Model, texts: Ragged, rate: float, seed: int) -> tuple[Ragged, Integers]:
    """The texts with that share of tokens hidden, and which. At 0, all are scored as shown."""
    if (mask := model.tokenizer.mask_token_id) is None:
        raise InputError(f"{model.name} has no mask token. Choose another --behaviour.")
    ordinary = ~np.isin(texts.items, model.tokenizer.all_special_ids)
    if not rate:
        return texts, np.flatnonzero(ordinary)
    draws = np.where(ordinary, np.random.default_rng(seed).random(len(ordinary)), 2)
    least = np.minimum.reduceat(draws, texts.starts)[texts.owners]  # each text has one at least
    hidden = ordinary & (draws <= np.maximum(rate, least))
    return replace(texts, items=np.where(hidden, mask, texts.items)), np.flatnonzero(hidden)


def words(
    model: Model, texts: Ragged, *, loss: bool, rate: float = 0.15, seed: int = 0
) -> Behaviour:
    """Predicting each next token, or in an encoder the masked ones: as a loss, or as accuracy."""
    head = Head(model)
    if model.causal:
        shown = texts.positions < texts.lengths[texts.owners] - 1
        rows = np.flatnonzero(texts.lengths > 1)
        if not len(rows):
            raise InputError("No text has a second token to predict. Give longer texts.")
        sequences = Ragged.split(texts.items[shown], texts.lengths[rows] - 1)
        reads, places = np.arange(shown.sum()), np.flatnonzero(shown) + 1
    else:
        shown = np.ones_like(texts.items, dtype=bool)
        sequences, reads = masked(model, texts, rate, seed)
        places = reads
    wanted, owners = texts.items[places], texts.owners[places]

    def measure(variants: Sequence[Variant]) -> Scores:
        cut = _remarked(variants, lambda marks: marks[shown])
        if loss:
            found = sweep(sequences, reads, head.log_probabilities(wanted), cut).double().numpy()
            return Scores(
                "Loss in nats a token", -found, found, owners, np.log(model.vocabulary), "loss"
            )
        found = sweep(sequences, reads, head.predictions(wanted), cut).double().numpy()
        name = "Masked-word accuracy" if rate else "Word accuracy"
        return Scores(name, found[..., 1], found[..., 0], owners, _commonest(wanted))

    return measure


def classifier(model: Model, texts: Ragged, targets: Sequence[str]) -> Behaviour:
    """Accuracy of the model's own head, against its class names or numbers."""
    readout, known = class_logits(model), model.config.id2label
    codes = {str(k): int(k) for k in known} | {str(n).casefold(): int(k) for k, n in known.items()}
    folded = [target.strip().casefold().removesuffix(".0") for target in targets]
    if unknown := [target for target in folded if target not in codes]:
        raise InputError(
            f"The head has no class {unknown[0]!r}. Give --target a column of its classes: "
            f"{', '.join(map(str, list(known.values())[:10]))}, or their numbers from 0."
        )
    wanted, rows = np.array([codes[target] for target in folded]), np.arange(len(texts))

    def measure(variants: Sequence[Variant]) -> Scores:
        logits = sweep(texts, texts.starts + texts.lengths - 1, readout, variants)
        right = (logits.argmax(2).numpy() == wanted).astype(np.float64)
        graded = logits.double().log_softmax(2).numpy()[:, rows, wanted]
        return Scores("Classifier accuracy", right, graded, rows, _commonest(wanted))

    return measure


def custom(
    model: Model,
    function: Callable[[Any, list[dict[str, Any]]], Any],
    rows: list[dict[str, Any]],
    positions: Positions,
) -> Behaviour:
    """The user's function(network, rows), which gives a number for each row. Higher is better."""

    def once(variant: Variant | None) -> Array:
        with editing(model, variant.edits if variant else [], positions), torch.no_grad():
            given = function(model.network, rows)
        try:
            values = np.array([float(value) for value in given])
        except (TypeError, ValueError, RuntimeError):
            values = np.empty(0)
        if len(values) != len(rows) or not np.isfinite(values).all():
            raise InputError(
                f"The behaviour must return a finite number for each of the {len(rows):,} rows."
            )
        return values

    def measure(variants: Sequence[Variant]) -> Scores:
        found = []
        with progress("Editing the model", 1 + len(variants), "run") as bar:
            for variant in (None, *variants):
                found.append(once(variant))
                bar.update()
        kind = "rate" if np.isin(found, (0, 1)).all() else "score"
        values = np.stack(found)
        return Scores("Score", values, values, np.arange(len(rows)), 0, kind)

    return measure


def _remarked(variants: Sequence[Variant], moved: Callable[[Integers], Integers]) -> list[Variant]:
    """Variants that share their marks go on sharing them."""
    distinct = {id(variant.marks): variant.marks for variant in variants}
    marks = {key: moved(found) for key, found in distinct.items()}
    return [replace(variant, marks=marks[id(variant.marks)]) for variant in variants]


def _commonest(answers: Integers) -> float:
    return float(np.bincount(answers).max() / len(answers))
