"""The same inputs through any network: its logits and its states, with gradients if they are on."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from stethos.data.ragged import Integers, Ragged, ranges
from stethos.engine.encoding import Encoded
from stethos.engine.model import Model
from stethos.engine.readouts import is_classifier, predicts_tokens
from stethos.engine.sites import taps_at
from stethos.engine.stack import Stack
from stethos.engine.taps import Tap, evaluating, read_taps
from stethos.engine.tensors import network_taps, pool_states
from stethos.errors import InputError

Predicts = Literal["token", "class"]


@dataclass(frozen=True)
class Outputs:
    logits: Tensor  # [predictions, choices]
    owners: Integers  # the row of each prediction
    following: Integers | None  # the token that really came next, or -1
    states: list[Tensor]  # [reads, width] for each tap


def predicts(model: Model) -> Predicts | None:
    """None for a model with no head, or with one that needs more than a text."""
    if is_classifier(model):
        return "class" if model.config.num_labels > 1 else None
    return "token" if model.causal and predicts_tokens(model) else None


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL(first ‖ second) in nats, for each row of logits."""
    p, q = (logits.float().log_softmax(1).clamp(min=-1e4) for logits in (first, second))
    return (p.exp() * (p - q)).sum(1)


@dataclass(frozen=True)
class TextFeed:
    model: Model
    encoded: Encoded
    positions: int  # the most predictions in a text, spread evenly back from its last token

    def __len__(self) -> int:
        return len(self.encoded.sequences)

    @property
    def network(self) -> nn.Module:
        return self.model.borrowed

    @property
    def lengths(self) -> Integers:
        return self.encoded.sequences.lengths

    def through(self, network: Any) -> Self:
        """The same texts, for a copy of the network."""
        model = self.model
        copy = Model(
            model.name, network.config, model.tokenizer, lambda: network, blocks=model.blocks_name
        )
        return replace(self, model=copy)

    def taps(self, site: str) -> list[Tap]:
        return taps_at(Stack.of(self.model), site)

    def corrupted(self, random: np.random.Generator) -> dict[str, Self]:
        tokens, special = self.encoded.sequences.items, self.model.tokenizer.all_special_ids
        ordinary = ~np.isin(tokens, special)
        hit = ordinary & (random.random(len(tokens)) < 0.1)
        noisy = np.where(hit, random.choice(tokens[ordinary], len(tokens)), tokens)
        encoded = replace(self.encoded, sequences=replace(self.encoded.sequences, items=noisy))
        return {"A tenth of the tokens replaced": replace(self, encoded=encoded)}

    def run(self, rows: Integers, taps: Sequence[Tap] = ()) -> Outputs:
        stack, config = Stack.of(self.model), self.model.config.get_text_config()
        sequences, device = self.encoded.sequences.take(rows), stack.like.device
        pad = getattr(config, "pad_token_id", None)
        if predicts(self.model) == "class" and pad is None and len(rows) > 1:
            return _joined([self.run(rows[at : at + 1], taps) for at in range(len(rows))])
        real = np.arange(sequences.lengths.max()) < sequences.lengths[:, None]
        ids = np.full(real.shape, pad if pad in range(self.model.vocabulary) else 0)
        ids[real] = sequences.items
        inputs: dict[str, Any] = {
            "input_ids": torch.as_tensor(ids, device=device),
            "attention_mask": torch.as_tensor(real, device=device).long(),
        }
        inputs |= {"use_cache": False} if getattr(config, "use_cache", False) else {}
        owners, following = rows, None
        with ExitStack() as hooks:
            if predicts(self.model) == "token":
                texts, places = self._predicted(sequences)
                owners = rows[texts]
                following = np.pad(np.where(real, ids, -1), [(0, 0), (0, 1)], constant_values=-1)[
                    texts, places + 1
                ]
                # The head is the widest layer, so it sees only the positions that are wanted.
                head = self.model.borrowed.get_output_embeddings()
                hooks.enter_context(
                    head.register_forward_pre_hook(lambda _, given: given[0][texts, places][None])
                )
            *states, logits = _read(self.network, taps, **inputs)
        pooled = self._pooled(rows, real.shape[1], states)
        return Outputs(logits.flatten(0, -2), owners, following, pooled)

    def _predicted(self, sequences: Ragged) -> tuple[Integers, Integers]:
        """The text and place of each prediction. What follows the first token alone is left out."""
        room = np.maximum(sequences.lengths - 1, 1)
        counts = np.minimum(room, self.positions)
        texts = np.repeat(np.arange(len(counts)), counts)
        steps = ranges(np.zeros_like(counts), counts)
        return texts, sequences.lengths[texts] - 1 - steps * room[texts] // counts[texts]

    def _pooled(self, rows: Integers, longest: int, layers: list[Tensor]) -> list[Tensor]:
        reads = self.encoded.reads
        firsts = np.searchsorted(reads.rows, rows)
        counts = np.searchsorted(reads.rows, rows, "right") - firsts
        chosen = ranges(firsts, counts)
        starts = np.repeat(np.arange(len(rows)) * longest, counts) + reads.starts[chosen]
        sizes = reads.stops[chosen] - reads.starts[chosen]
        tokens, offsets = (
            torch.as_tensor(a) for a in (ranges(starts, sizes), sizes.cumsum() - sizes)
        )
        return [
            nn.functional.embedding_bag(
                tokens.to(states.device),
                states.reshape(len(rows) * longest, -1).float(),
                offsets.to(states.device),
            )
            for states in layers
        ]


@dataclass(frozen=True)
class TensorFeed:
    network: nn.Module
    inputs: Tensor
    pool: str = "mean"
    blocks: str | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def lengths(self) -> Integers:
        return np.ones(len(self), dtype=np.int64)

    def through(self, network: nn.Module) -> Self:
        return replace(self, network=network)

    def taps(self, site: str) -> list[Tap]:
        with evaluating(self.network):
            return network_taps(
                self.network, lambda: self.network(self._batch([0])), site, self.blocks
            )

    def corrupted(self, random: np.random.Generator) -> dict[str, Self]:
        inputs = self.inputs
        lost = torch.as_tensor(random.random(inputs.shape) < 0.2, device=inputs.device)
        found = {"A fifth of the values from other rows": inputs.where(~lost, inputs.roll(1, 0))}
        if inputs.is_floating_point():
            noise = torch.as_tensor(random.standard_normal(inputs.shape, np.float32)).to(inputs)
            found["Noise of half the inputs' spread"] = inputs + noise * inputs.std() / 2
        return {name: replace(self, inputs=changed) for name, changed in found.items()}

    def run(self, rows: Integers, taps: Sequence[Tap] = ()) -> Outputs:
        *states, logits = _read(self.network, taps, self._batch(rows))
        if logits.ndim > 2 or len(logits) != len(rows):
            raise InputError(
                f"The network gives {list(logits.shape)} for {len(rows)} rows, where a classifier "
                "gives [rows, classes]."
            )
        logits = logits.reshape(len(rows), -1).float()
        if logits.shape[1] == 1:
            logits = nn.functional.pad(logits, (1, 0))
        elif (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-4).all():
            logits = logits.clamp(min=1e-30).log()  # the network ends in a softmax
        return Outputs(
            logits, rows, None, [pool_states(found.float(), self.pool) for found in states]
        )

    def _batch(self, rows: Any) -> Tensor:
        weight = next(self.network.parameters(), torch.empty(0))
        batch = self.inputs[rows].to(weight.device)
        return batch.to(weight.dtype) if batch.is_floating_point() else batch


Feed = TextFeed | TensorFeed


def _read(network: nn.Module, taps: Sequence[Tap], *args: Any, **named: Any) -> list[Tensor]:
    """The states at each tap, and then the network's own output."""
    found: dict[int, Tensor] = {}

    def keep(index: int, states: Tensor) -> None:
        found[index] = states.clone() if index < len(taps) else states  # some work in place

    read_taps(lambda: network(*args, **named), [*taps, Tap(-1, network)], keep)
    return [found[index] for index in sorted(found)]


def _joined(parts: list[Outputs]) -> Outputs:
    """Of a classifier."""
    return Outputs(
        torch.cat([part.logits for part in parts]),
        np.concatenate([part.owners for part in parts]),
        None,
        [torch.cat(layer) for layer in zip(*(part.states for part in parts), strict=True)],
    )
