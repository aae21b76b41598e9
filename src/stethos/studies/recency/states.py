"""Reading a model at the ends of token sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stethos.data.ragged import Ragged, ranges
from stethos.engine.capture import capture_states
from stethos.engine.encoding import Encoded, Reads
from stethos.engine.fingerprint import cache_key
from stethos.store.activations import Activations


def states_of(
    model: Any, rows: Ragged, layers: Sequence[int] | None, cache: bool, last: int = 1
) -> Activations:
    """The states of each row's last few tokens, row by row."""
    if isinstance(model, Activations):
        return model if layers is None else model.only(layers)
    counts = np.full(len(rows), last)
    starts = ranges(rows.lengths - last, counts)
    reads = Reads(np.arange(len(rows)).repeat(last), starts, starts + 1, np.zeros_like(starts))
    numbers, states = capture_states(
        model,
        Encoded(rows, reads, []),
        lambda row: f"prompt {row + 1}",
        layers=layers,
        cache_key=cache_key(model, cache),
    )
    return Activations(states, layers=numbers)
