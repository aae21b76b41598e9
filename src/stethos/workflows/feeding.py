"""From an opened model and examples to a feed, for work that needs logits or gradients."""

from typing import Any

import torch

from stethos.engine.feeds import Feed, TensorFeed, TextFeed, predicts
from stethos.engine.model import Model
from stethos.workflows.examples import Examples
from stethos.workflows.options import ReadOptions
from stethos.workflows.reading import encode_prompts


def feed_for(model: Any, examples: Examples, options: ReadOptions, positions: int) -> Feed | None:
    """None for activations, and for a model that predicts neither a token nor a class."""
    if isinstance(model, torch.nn.Module):
        inputs = torch.as_tensor(examples.inputs[:]).detach()
        return TensorFeed(model, inputs, options["pool"] or "mean", options["blocks"])
    if not (isinstance(model, Model) and examples.prompts and predicts(model)):
        return None
    encoded = encode_prompts(model, examples, options | {"pool": options["pool"] or "all"})
    return TextFeed(model, encoded, positions)
