"""A network's own CKA map and its predictions, on rows that it was not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, runs
from stethos.engine.feeds import Feed
from stethos.engine.kernels import fast_kernels
from stethos.engine.taps import Tap, evaluating
from stethos.methods.similarity.layers import Layer
from stethos.methods.similarity.measures import measure_named
from stethos.stats.measures import Array

_TOKENS_AT_ONCE = 512
_MOST_ROWS_IN_A_MAP = 2000


@dataclass(frozen=True)
class Seen:
    choices: Integers  # the top one of each prediction
    owners: Integers  # the row of each
    following: Integers | None  # for a language model, the right ones, or -1
    map: Array  # NaN for a constant layer


def seen(feed: Feed, rows: Integers, taps: Sequence[Tap] = (), kernel: str = "linear") -> Seen:
    choices, owners, following = [], [], []
    states: list[list[Tensor]] = []
    with evaluating(feed.network), fast_kernels(feed.network, 0):
        for run in runs(feed.lengths[rows].clip(min=4), _TOKENS_AT_ONCE):
            enough = sum(len(part[0]) for part in states) >= _MOST_ROWS_IN_A_MAP
            outputs = feed.run(rows[run], () if enough else taps)
            choices.append(outputs.logits.argmax(1).cpu().numpy())
            owners.append(outputs.owners)
            following += [] if outputs.following is None else [outputs.following]
            states += [outputs.states] if outputs.states else []
    layers = [
        Layer(torch.cat(parts)[:_MOST_ROWS_IN_A_MAP], f"Layer {tap.layer}")
        for tap, parts in zip(taps, zip(*states, strict=True), strict=True)
    ]
    measure = measure_named("cka" if kernel == "linear" else "cka_rbf")
    return Seen(
        np.concatenate(choices),
        np.concatenate(owners),
        np.concatenate(following) if following else None,
        measure.map(layers, layers) if layers else np.empty((0, 0)),
    )


def hits(found: Seen, original: Seen, classes: Integers | None) -> tuple[Array, Integers]:
    """Which predictions are right, and their rows. With no truth, the original's choices are."""
    if original.following is not None:
        known = original.following >= 0
        return (found.choices == original.following)[known], found.owners[known]
    return found.choices == (
        original.choices if classes is None else classes[found.owners]
    ), found.owners


def distance(cells: Array, target: Array) -> float:
    """The mean absolute difference over the cells that the target sets. Undefined counts as 1."""
    return float(np.nan_to_num(abs(cells - target), nan=1)[np.isfinite(target)].mean())
