"""What a sweep measures. Logits are computed only at the tokens that are scored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from stethos.data.ragged import Integers
from stethos.engine.edits import Place, Places
from stethos.engine.model import Model
from stethos.engine.stack import Stack, unwrapped
from stethos.engine.taps import Tap, change_tap, evaluating, read_taps
from stethos.errors import InputError
from stethos.methods.product import Multiplier
from stethos.stats.measures import Array


@dataclass(frozen=True)
class Seen:
    """What one pass gave. Reads that fall on one node share its state."""

    states: Tensor  # [nodes, width]; with several places, side by side
    nodes: Integers  # of each read, ascending
    reads: Integers  # which reads these are


@dataclass(frozen=True)
class Readout:
    stack: Stack
    places: Sequence[Place]
    values: Callable[[Seen], Tensor]  # [reads, ...]
    whole: bool = False  # there is one state for a sequence, and not one for each token


def hidden_states(model: Model, layers: Sequence[int] = (-1,), site: str = "block") -> Readout:
    """Each read's states, as [layers, width]."""
    places = Places(Stack.of(model))

    def values(seen: Seen) -> Tensor:
        return seen.states[seen.nodes].unflatten(1, (len(layers), -1))

    return Readout(places.stack, [places.at(layer, site) for layer in layers], values)


def class_logits(model: Model) -> Readout:
    """A classifier head's logits. Each sequence has one read, at any of its tokens."""
    if not is_classifier(model):
        raise InputError(f"{model.name} has no classifier head. Choose another --behaviour.")
    stack = replace(Stack.of(model), network=unwrapped(model))
    place = Place(Tap(len(stack.blocks), stack.network), len(stack.blocks))
    return Readout(stack, [place], lambda seen: seen.states[seen.nodes], whole=True)


def is_classifier(model: Model) -> bool:
    return type(unwrapped(model)).__name__.endswith("ForSequenceClassification")


def predicts_tokens(model: Model) -> bool:
    """Whether there is a head that scores the tokens of the text itself."""
    two_parts = getattr(model.config, "is_encoder_decoder", False)
    return not two_parts and unwrapped(model).get_output_embeddings() is not None


class Head:
    """The layer that turns final states into logits, and the readouts that go through it."""

    def __init__(self, model: Model) -> None:
        if not predicts_tokens(model):
            raise InputError(
                f"{model.name} does not predict the tokens of its own input. Use a decoder or a "
                "masked language model, or in Python give a function as the behaviour."
            )
        self.stack = replace(Stack.of(model), network=unwrapped(model))
        self.module = self.stack.network.get_output_embeddings()
        self._tap = Tap(len(self.stack.blocks), self.module, "input")
        self._ids = torch.tensor([self.stack.sample_ids(1)], device=self.stack.like.device)
        self._plain = self._is_plain()

    def log_probabilities(self, tokens: Integers, relative: Array | None = None) -> Readout:
        """Of a token for each read.

        Reads marked `relative` are only compared with others at the same place, so they may be off
        by what those share. That spares the rest of the vocabulary.
        """

        def values(seen: Seen) -> Tensor:
            wanted = torch.from_numpy(tokens[seen.reads]).to(seen.states.device)
            if not self._plain:
                parts = self._parts(seen)
                return torch.cat([z.log_softmax(1)[nodes, wanted[at]] for z, nodes, at in parts])
            found = (seen.states[seen.nodes].float() * self.module.weight[wanted].float()).sum(1)
            if self.module.bias is not None:
                found += self.module.bias[wanted]
            needy = np.ones(len(found), bool) if relative is None else ~relative[seen.reads]
            if len(nodes := np.unique(seen.nodes[needy])):
                totals = [_normaliser(self.logits(x)) for x in seen.states[nodes].split(self._rows)]
                found[needy] -= torch.cat(totals)[nodes.searchsorted(seen.nodes[needy])]
            return found

        return self._readout(values)

    def predictions(self, tokens: Integers) -> Readout:
        """For each read, its token's log-probability, and 1 if that is the likeliest token."""

        def values(seen: Seen) -> Tensor:
            wanted, found = torch.from_numpy(tokens[seen.reads]).to(seen.states.device), []
            for logits, nodes, at in self._parts(seen):
                own = logits[nodes, wanted[at]]
                best = own == logits.amax(1)[nodes]
                found.append(torch.stack([own - _normaliser(logits)[nodes], best], 1))
            return torch.cat(found)

        return self._readout(values)

    def inputs(self) -> Readout:
        """Each read's state as the head receives it."""
        return self._readout(lambda seen: seen.states[seen.nodes])

    def divergences(self, inputs: Tensor) -> Tensor:
        """[1 + variants, reads]: KL(clean || edited) in nats, from a sweep of `inputs`."""
        found = torch.zeros(inputs.shape[:2])
        with evaluating(self.stack.network):
            for reads in torch.arange(inputs.shape[1]).split(self._rows):
                clean = self._log_softmax(inputs[0, reads])
                shares, together = clean.exp(), self._rows // len(reads)
                for variants in torch.arange(1, len(inputs)).split(together):
                    at = variants[:, None], reads
                    found[at] = (shares * (clean - self._log_softmax(inputs[at]))).nansum(-1).cpu()
        return found

    def _log_softmax(self, inputs: Tensor) -> Tensor:
        logits = self.logits(inputs.flatten(0, -2).to(self.stack.like))
        return logits.log_softmax(1).unflatten(0, inputs.shape[:-1])

    def summary(self, summarise: Callable[[Tensor], Tensor]) -> Readout:
        """Whatever `summarise` makes of each row of logits."""

        def values(seen: Seen) -> Tensor:
            return torch.cat([summarise(logits)[nodes] for logits, nodes, _ in self._parts(seen)])

        return self._readout(values)

    def logits(self, states: Tensor) -> Tensor:
        if self._plain:
            logits = self._times(states).float()
            return logits if self.module.bias is None else logits.add_(self.module.bias)
        # The model does more to them, such as capping, so they go through it in a token's place.
        with change_tap(self._tap, lambda _: states[None]):
            return self.stack.forward(self._ids).logits[0].float()

    def _parts(self, seen: Seen) -> Iterator[tuple[Tensor, Integers, slice]]:
        """Logits a few nodes at a time, with the reads that fall on them."""
        for start in range(0, len(seen.states), self._rows):
            at = slice(*seen.nodes.searchsorted([start, start + self._rows]))
            yield self.logits(seen.states[start : start + self._rows]), seen.nodes[at] - start, at

    @property
    def _rows(self) -> int:
        return max(
            1, (1 << 23 if self.stack.like.is_cpu else 1 << 27) // self.stack.model.vocabulary
        )

    @cached_property
    def _times(self) -> Multiplier:
        return Multiplier(self.module.weight.detach(), self._rows)

    def _readout(self, values: Callable[[Seen], Tensor]) -> Readout:
        return Readout(self.stack, [Place(self._tap, self._tap.layer)], values)

    def _is_plain(self) -> bool:
        """Whether the model's logits are those of an ordinary linear layer, and nothing more."""
        module, found = self.module, list[Tensor]()
        if type(module) is not nn.Linear or "forward" in vars(module) or module._forward_hooks:
            return False
        taps = [replace(self._tap, side="output"), Tap(0, self.stack.network)]
        with evaluating(self.stack.network):
            read_taps(
                lambda: self.stack.forward(self._ids), taps, lambda _, z: found.append(z.clone())
            )
        return type(module.weight) is nn.Parameter and torch.equal(
            found[0].float(), found[1].float()
        )


def _normaliser(logits: Tensor) -> Tensor:
    """logsumexp in the logits' own memory, which is several times faster at this size."""
    top = logits.amax(1, True)
    # The floor keeps the exponentials out of the denormal range, where a CPU is very slow.
    return logits.sub_(top).clamp_(min=-80).exp_().sum(1).log_() + top[:, 0]
