"""Whether two models do the same: their predictions, and what probes can read from them."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, runs
from stethos.engine.feeds import Feed, TextFeed, divergence, predicts
from stethos.engine.kernels import fast_kernels
from stethos.engine.taps import evaluating
from stethos.errors import InputError
from stethos.methods.devices import choose_device
from stethos.methods.probes.linear import LOGISTIC, RIDGE
from stethos.notices import progress
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.studies.compare.result import Behaviour, Probes
from stethos.workflows.feeding import feed_for
from stethos.workflows.labelled import Labelled, row_groups
from stethos.workflows.options import ReadOptions
from stethos.workflows.pairing import Paired, Side
from stethos.workflows.search import Layer, search
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task
from stethos.workflows.units import Units

MOST_DIVERGENCE = 0.1  # nats
LEAST_AGREEMENT = 0.8
LARGEST_PROBE_GAP = 0.05
_TOKENS, _FEWEST_TEXTS, _POSITIONS = 2048, 32, 64  # the sample that predictions are compared on
_TOKENS_AT_ONCE = 384


class NotComparableError(Exception):
    """Says why predictions cannot be compared. The rest of the study goes on."""


def behaviour(
    paired: Paired, options: ReadOptions, group: str | None, random: np.random.Generator
) -> Behaviour:
    first, second = (feed_for(s.model, paired.examples, options, _POSITIONS) for s in paired.sides)
    if first is None or second is None:
        raise NotComparableError("that needs two models that predict a token or a class")
    columns = None
    if isinstance(first, TextFeed) and isinstance(second, TextFeed):
        first, second, columns = _aligned(first, second)
    order = random.permutation(len(first))
    rows = order[: max(_FEWEST_TEXTS, np.searchsorted(first.lengths[order].cumsum(), _TOKENS))]
    rows = rows[np.argsort(first.lengths[rows], kind="stable")]
    found = []
    with ExitStack() as stack:
        for network in dict.fromkeys([first.network, second.network]):
            stack.enter_context(evaluating(network))
            stack.enter_context(fast_kernels(network, 0))
        bar = stack.enter_context(progress("Comparing predictions", len(rows), "row"))
        for run in runs(first.lengths[rows].clip(min=8), _TOKENS_AT_ONCE):
            found.append(_compared(first, second, rows[run], columns))
            bar.update(len(rows[run]))
    divergences, agreements, owners = map(np.concatenate, zip(*found, strict=True))
    groups = row_groups(paired.examples, group)[owners]
    apart, agreed = measures.mean(divergences, groups), measures.mean(agreements, groups)
    return Behaviour(
        predicts=(isinstance(first, TextFeed) and predicts(first.model)) or "class",
        predictions=len(owners),
        divergence=apart.estimate(least=0),
        agreement=agreed.proportion(),
        shared_tokens=None if columns is None else columns.shape[1],
        changed=apart.value > MOST_DIVERGENCE or agreed.value < LEAST_AGREEMENT,
    )


def _aligned(first: TextFeed, second: TextFeed) -> tuple[TextFeed, TextFeed, Tensor | None]:
    """Where tokenizers differ, only a text's end is the same place, and some tokens the same."""
    if predicts(first.model) != predicts(second.model):
        raise NotComparableError("one model predicts a token, and the other a class")
    if predicts(first.model) == "class":
        return first, second, None
    mine, theirs = (
        {token.replace("▁", "Ġ"): n for token, n in feed.model.tokenizer.get_vocab().items()}
        for feed in (first, second)
    )
    if not np.array_equal(first.encoded.sequences.items, second.encoded.sequences.items):
        first, second = replace(first, positions=1), replace(second, positions=1)
    if mine == theirs and first.model.vocabulary == second.model.vocabulary:
        return first, second, None
    shared = [
        (number, theirs[token])
        for token, number in mine.items()
        if number < first.model.vocabulary and theirs.get(token, np.inf) < second.model.vocabulary
    ]
    if 4 * len(shared) < min(len(mine), len(theirs)):
        raise NotComparableError("the tokenizers share too few tokens")
    return first, second, torch.tensor(sorted(shared)).T


def _compared(
    first: Feed, second: Feed, rows: Integers, columns: Tensor | None
) -> tuple[measures.Array, measures.Array, Integers]:
    try:
        outputs = first.run(rows)
        p = outputs.logits
        q = p if second.network is first.network else second.run(rows).logits.to(p.device)
    except InputError as error:
        raise NotComparableError("the networks do not give [rows, classes]") from error
    if columns is not None:
        p, q = (x.index_select(1, k.to(x.device)) for x, k in zip((p, q), columns, strict=True))
    if p.shape != q.shape:
        raise NotComparableError("the models have different classes")
    if not (apart := divergence(p, q)).isfinite().all():
        raise InputError("A model's logits are not finite. Check its weights, or --dtype.")
    agreed = p.argmax(1) == q.argmax(1)
    return apart.clamp(min=0).cpu().numpy(), agreed.cpu().numpy(), outputs.owners


def probes(paired: Paired, data: Labelled, options: ReadOptions, seed: int) -> Probes:
    origin = next((s.activations.origin for s in paired.sides if s.activations.origin), None)
    words = paired.places if paired.unit == "word" else getattr(origin, "words", None)
    items = data.locate(paired.rows, words)
    data, labelled = data.take(items[items >= 0]), items >= 0
    task = Task.dealt(data.labels, data.groups, np.random.default_rng(seed))
    sweep = Sweep(LOGISTIC if task.classes else RIDGE, task, seed)

    def swept(side: Side) -> tuple[list[Estimate | None], measures.Measure]:
        layers: dict[int, Estimate | None] = dict.fromkeys(side.layers)

        def visit(layer: Layer) -> None:
            if fit := task.fit(layer.outcome.scores):
                layers[layer.number] = task.estimate(fit)

        device = choose_device(options["device"])
        units = Units(data, side.activations, side.states[labelled], None, device)
        best = task.fit(search(sweep, units, visit).outcome.scores)
        if best is None:
            raise InputError(f"Every row has the same {data.label!r}. Choose another --label.")
        return list(layers.values()), best

    first = swept(paired.sides[0])
    second = first if paired.sides[1] is paired.sides[0] else swept(paired.sides[1])
    gap = (second[1] - first[1]).estimate()
    return Probes(
        label=data.label,
        metric="accuracy" if task.classes else "R²",
        layers=[first[0], second[0]],
        best=[task.estimate(first[1]), task.estimate(second[1])],
        difference=gap,
        changed=abs(gap.value) > LARGEST_PROBE_GAP and not gap.low <= 0 <= gap.high,
    )
