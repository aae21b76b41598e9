"""CCS and its baselines at every layer, each pair scored by fits that never saw it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers
from stethos.data.splits import FOLDS
from stethos.errors import InputError
from stethos.methods import ccs
from stethos.methods.probes.features import Features
from stethos.methods.probes.linear import LOGISTIC
from stethos.notices import progress
from stethos.stats.measures import Array
from stethos.store.activations import Activations
from stethos.workflows.sweep import Outcome, Sweep
from stethos.workflows.task import Task

_RANDOM_DIRECTIONS = 20


@dataclass(frozen=True)
class Beliefs:
    """One layer's findings, or the nested choice among layers."""

    outcome: Outcome  # its scores are each side's probability of being true
    rivals: dict[str, Outcome]  # their scores are whether each pair was answered rightly

    @property
    def probabilities(self) -> Array:
        first, second = self.outcome.scores.T
        return (first + 1 - second) / 2

    @property
    def consistent(self) -> Array:
        first, second = self.outcome.scores.T
        return (first > 0.5) != (second > 0.5)

    def or_better(self, other: "Beliefs", folds: Array) -> "Beliefs":
        rivals = {k: mine.or_better(other.rivals[k], folds) for k, mine in self.rivals.items()}
        return Beliefs(self.outcome.or_better(other.outcome, folds), rivals)


@dataclass(frozen=True)
class Searcher:
    rows: Integers
    folds: Integers
    task: Task | None  # where there are labels
    preferences: Array | None  # the model's own, above 0 where it prefers the first side
    device: torch.device
    seed: int

    def layers(self, first: Activations, second: Activations) -> dict[int, Beliefs]:
        """Of each layer at which both sides vary."""
        found: dict[int, Beliefs] = {}
        outside = self.folds != np.arange(FOLDS)[:, None]
        # The second five also leave out the next fold, on which a layer is judged.
        train = torch.tensor(np.vstack([outside, outside & np.roll(outside, -1, axis=0)]))
        with progress("Searching", len(first.layers), "layer") as bar:
            for some in self._together(first, second):
                logits = ccs.search(list(some.values()), train.to(self.device), self.seed)
                for (layer, pairs), fits in zip(some.items(), logits, strict=True):
                    found[layer] = self._beliefs(pairs, fits.sigmoid().cpu(), outside)
                bar.update(len(some))
        if not found:
            raise InputError("Every statement has the same state at every layer read.")
        return found

    def nested(self, layers: dict[int, Beliefs]) -> Beliefs:
        return reduce(lambda best, layer: best.or_better(layer, self.folds), layers.values())

    def _together(self, first: Activations, second: Activations) -> Iterator[dict[int, Tensor]]:
        """Normalised layers, as many at a time as stay in the processor's cache."""
        some: dict[int, Tensor] = {}
        most = 1 << 21 if self.device.type == "cpu" else 1 << 28
        for layer in first.layers:
            sides = [side.layer(layer)[self.rows].to(self.device) for side in (first, second)]
            if sides[0].shape != sides[1].shape:
                raise InputError(f"The two sides' activations differ in width at layer {layer}.")
            pairs = ccs.normalised(*sides)
            held = list(some.values())
            if held and (held[0].shape != pairs.shape or len(held) * pairs.numel() >= most):
                yield some
                some = {}
            if pairs[0].any() and pairs[1].any():
                some[layer] = pairs
        if some:
            yield some

    def _beliefs(self, pairs: Tensor, fits: Tensor, outside: Array) -> Beliefs:
        # A fit without folds k and k + 1 is judged on each of them, for the other.
        losses = np.stack(
            [np.bincount(self.folds, row) for row in ccs.losses(fits[FOLDS:]).numpy()]
        )
        k = np.arange(FOLDS)
        errors = (losses[k, (k + 1) % FOLDS] + losses[k - 1, k - 1]) * FOLDS / (2 * len(self.folds))
        sides = fits[:FOLDS].numpy()
        signs = self._signs(sides[:, 0] - sides[:, 1], outside)
        held_out = (0.5 + (sides - 0.5) * signs[:, None, None])[
            self.folds, :, np.arange(len(self.folds))
        ]
        rivals = self._rivals(pairs[0] - pairs[1], outside, errors) if self.task else {}
        return Beliefs(Outcome(held_out, None, errors, errors * 0), rivals)

    def _signs(self, scores: Array, outside: Array) -> Array:
        """Which end is true, for each fold's fit, judged on its own training pairs alone."""
        guide = self.preferences if self.preferences is not None else scores[0]
        truth = self.task.labels.values == 1 if self.task else guide > 0
        return np.where((((scores > 0) == truth) * outside).sum(1) >= outside.sum(1) / 2, 1, -1)

    def _rivals(self, differences: Tensor, outside: Array, errors: Array) -> dict[str, Outcome]:
        """The unsupervised ones are read at the layers that CCS chose, and the probe at its own."""
        task, rows = self.task, np.arange(len(self.folds))
        if task is None or not (features := Features(differences)).varies:
            nothing = Outcome(np.full((len(rows), 1), 0.5), None, errors, errors * 0)
            return dict.fromkeys(
                ("principal_component", "random_directions", "supervised"), nothing
            )

        def right(scores: Array) -> Array:
            signed = (scores * self._signs(scores, outside)[:, None])[self.folds, rows]
            return ((signed > 0) == task.labels.values)[:, None] * 1.0

        train = torch.tensor(outside, device=self.device)
        component = right(ccs.top_component(differences, train).cpu().numpy())
        random = torch.Generator().manual_seed(self.seed)
        directions = torch.randn(_RANDOM_DIRECTIONS, differences.shape[1], generator=random)
        along = (directions.to(differences) @ differences.T).cpu().numpy()
        chance = np.mean([right(np.tile(scores, (FOLDS, 1))) for scores in along], axis=0)
        probe = Sweep(LOGISTIC, task, self.seed).outcome(features)
        supervised = (task.predicted(probe.scores) == task.labels.values)[:, None] * 1.0
        return {
            "principal_component": Outcome(component, None, errors, errors * 0),
            "random_directions": Outcome(chance, None, errors, errors * 0),
            "supervised": Outcome(supervised, None, probe.errors, probe.penalties),
        }
