"""The default risk: the cheap signals, combined with fixed weights.

Nothing here depends on the other answers, so one answer alone gets the risk that it gets in a file.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from scipy.special import expit


class _Term(NamedTuple):
    centre: float
    spread: float
    weight: float


# Fitted on example:provinces, by `benchmarks/hallucination.py FOLDER provinces --fit`, but for the
# last two. The fit gave InterrogateLLM no weight, and a little is kept for when it is all there is.
# That set has no contexts: an unsupported answer is to be flagged however sure the model is.
TERMS = {
    "token_logprob": _Term(-1.45, 0.86, 0.31),
    "logprob": _Term(-1.02, 1.02, 0.20),
    "backward_likelihood": _Term(-8.91, 3.29, 0.20),
    "agreement": _Term(0.34, 0.31, 0.15),
    "semantic_entropy": _Term(0.69, 0.56, 0.15),
    "interrogate": _Term(0.22, 0.12, 0.05),
    "support": _Term(0.5, 0.25, 2.0),
}
_SLOPE = 2.0


def transformed(signals: Mapping[str, float]) -> dict[str, float]:
    """Surprise has a long tail, and counts by its logarithm."""
    return {n: math.log(max(v, 0) + 0.05) if "logprob" in n else v for n, v in signals.items()}


def default_risk(signals: Mapping[str, float]) -> float | None:
    """From 0 to 1, by a weighted mean of the signals that there are, each standardised."""
    known = [(TERMS[n], value) for n, value in transformed(signals).items() if n in TERMS]
    if not known:
        return None
    total = sum(term.weight * (value - term.centre) / term.spread for term, value in known)
    return float(expit(_SLOPE * total / sum(term.weight for term, _ in known)))
