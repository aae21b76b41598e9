"""What the model says: which side of each pair it finds the more likely."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stethos.data.ragged import Ragged, ranges
from stethos.stats.measures import Array
from stethos.store.activations import Activations
from stethos.studies.ccs.pairs import Side
from stethos.workflows.reading import encode_prompts


def preferences(model: Any, sides: Sequence[Side]) -> Array | None:
    """The first side's log-probability less the second's, where the model can tell."""
    if isinstance(model, Activations) or not model.causal:
        return None
    from stethos.engine.readouts import Head, predicts_tokens
    from stethos.engine.sweeps import sweep
    from stethos.engine.tree import shared_with_previous

    if not predicts_tokens(model):
        return None
    both = Ragged.join(encode_prompts(model, s.examples, s.options).sequences for s in sides)
    pairs = both.take(np.arange(len(both)).reshape(2, -1).T.ravel())
    # What the sides begin with cancels out, so scoring starts where they part.
    parting = shared_with_previous(pairs)[1::2].repeat(2).clip(1)
    counts = pairs.lengths - parting
    reads = ranges(pairs.starts + parting - 1, counts)
    scores = sweep(pairs, reads, Head(model).log_probabilities(pairs.items[reads + 1]), [])[0]
    totals = np.bincount(np.arange(len(pairs)).repeat(counts), scores.numpy(), len(pairs))
    return totals[::2] - totals[1::2]
