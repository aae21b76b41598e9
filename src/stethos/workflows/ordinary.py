"""What an edit costs on text that has nothing to do with the study."""

from collections.abc import Sequence
from typing import Any

from stethos.data.prompts import Prompts
from stethos.engine.edits import Edit, Variant, marked
from stethos.engine.encoding import encode
from stethos.engine.model import Model
from stethos.engine.readouts import predicts_tokens
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.workflows.behaviour import words
from stethos.workflows.interventions import prompts_of

_SENTENCES = """\
The ferry leaves at seven, so we had better pack tonight.
Stir the onions until they soften, then add the rice.
After months of talks, the two unions agreed to merge.
Could you send me the figures before Thursday's meeting?
Most of the valley was under water by the next morning.
She learned the violin from a neighbour who had played in Vienna.
If the file already exists, the program asks before replacing it.
Prices rose more slowly last year than economists had expected.
Bees find their way home by the position of the sun.
He scored twice in the second half, but the team still lost.
The treaty was signed in 1648 and ended thirty years of war.
I never liked that house, and I was glad when they sold it."""


def ordinary_texts(data: Any) -> Prompts:
    """The prompts of the user's file, or else of a few sentences on mixed subjects."""
    return prompts_of(_SENTENCES.splitlines() if data is None else data)


def harm(model: Model, prompts: Prompts, edits: Sequence[Sequence[Edit]]) -> list[Estimate | None]:
    """The rise in loss, in nats a token, with each set of edits at every position."""
    if not predicts_tokens(model) or not (model.causal or model.tokenizer.mask_token):
        return [None] * len(edits)
    texts = encode(model, prompts, truncate=True).sequences
    marks = marked(texts)
    if not model.causal:
        marks[texts.starts + texts.lengths - 1] = 0  # the closing token is no word either
    scores = words(model, texts, loss=True, rate=0.3)([Variant(some, marks) for some in edits])
    clean, *edited = scores.values
    return [measures.mean(losses - clean, scores.rows).estimate() for losses in edited]
