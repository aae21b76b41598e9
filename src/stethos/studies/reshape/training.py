"""Training toward a CKA map while the outputs are held in place, after Davari et al."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from stethos.data.ragged import Integers, runs
from stethos.engine.feeds import Feed, TensorFeed, divergence
from stethos.engine.kernels import training_kernels
from stethos.engine.taps import Tap, evaluating
from stethos.engine.training import trainable
from stethos.methods.similarity import kernels
from stethos.methods.similarity.layers import FEWEST_ROWS
from stethos.notices import progress
from stethos.stats.measures import Array
from stethos.studies.reshape.result import Checkpoint

# The paper starts at the most. In a short run that ruins the network before the weight can fall.
FIRST_WEIGHT, MOST_WEIGHT, EASING = 10.0, 500.0, 0.8
_STEPS_BETWEEN_CHECKS = 10
_MOST_CHECKS = 200
_TEMPERATURE = 4
_MOST_ROWS_IN_THE_LOSS = 512


@dataclass(frozen=True)
class Training:
    teacher: Feed
    student: Feed
    taps: Sequence[Tap]  # in the student
    target: Array
    kernel: str
    batch: int  # in rows, or for texts in tokens
    judge: Callable[[], tuple[float, float]]  # the student's accuracy, and its map's distance

    def run(
        self, rows: Integers, steps: int, rate: float, tolerance: float, random: np.random.Generator
    ) -> tuple[list[Checkpoint], int]:
        """Leave the student at the last check where its accuracy held, and give that step."""
        weights = [w for w in self.student.network.parameters() if w.requires_grad]
        optimiser = torch.optim.Adam(weights, rate, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(_rate, steps))
        every = max(_STEPS_BETWEEN_CHECKS, steps // _MOST_CHECKS)
        accuracy, distance = self.judge()
        weight, least = FIRST_WEIGHT, accuracy - tolerance
        history = [Checkpoint(step=0, weight=weight, accuracy=accuracy, distance=distance)]
        best, kept = history[0], [w.detach().clone() for w in weights]
        with progress("Reshaping", steps, "step") as bar:
            for step, batch in zip(range(1, steps + 1), self._batches(rows, random), strict=False):
                optimiser.zero_grad()
                with torch.enable_grad(), training_kernels(self.student.network):
                    self._loss(batch, weight, random).backward()
                if nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                    optimiser.step()
                schedule.step()
                bar.update()
                if step % every and step < steps:
                    continue
                accuracy, distance = self.judge()
                history.append(
                    Checkpoint(step=step, weight=weight, accuracy=accuracy, distance=distance)
                )
                weight *= EASING if accuracy < least else 1 / EASING
                weight = min(weight, MOST_WEIGHT)
                # Not the closest, which would often be an unsettled one that was lucky on few rows.
                if accuracy >= least and distance < history[0].distance:
                    best, kept = history[-1], [w.detach().clone() for w in weights]
        optimiser.zero_grad()
        for now, then in zip(weights, kept, strict=True):
            now.data.copy_(then)
        return history, best.step

    def _batches(self, rows: Integers, random: np.random.Generator) -> Iterator[Integers]:
        """Texts of like length go together, so that little is padding."""
        lengths = self.student.lengths
        while True:
            order = random.permutation(rows)
            order = order[np.argsort(np.log2(lengths[order]).round(), kind="stable")]
            costs = lengths[order].clip(max=self.batch // 8)
            batches = [order[run] for run in runs(costs, self.batch)]
            batches = [batch for batch in batches if len(batch) >= FEWEST_ROWS]
            yield from (batches[k] for k in random.permutation(len(batches)))

    def _loss(self, rows: Integers, weight: float, random: np.random.Generator) -> Tensor:
        teacher, real = self.teacher, None
        if isinstance(teacher, TensorFeed) and teacher.inputs.is_floating_point():
            # Outputs are held between the examples too, or the copy would fit those alone.
            batch, real = teacher.inputs[rows], len(rows)
            shares = torch.as_tensor(random.random([real] + [1] * (batch.ndim - 1))).to(batch)
            inputs = torch.cat([batch, batch.lerp(batch.roll(1, 0), shares)])
            teacher, rows = replace(teacher, inputs=inputs), np.arange(2 * real)
        with evaluating(teacher.network), training_kernels(teacher.network):
            wanted = teacher.run(rows).logits
        student = teacher.through(self.student.network) if real else self.student
        outputs = student.run(rows, self.taps)
        some = random.permutation(real or len(outputs.states[0]))[:_MOST_ROWS_IN_THE_LOSS]
        cells = batch_map([states[some] for states in outputs.states], self.kernel)
        target = torch.as_tensor(self.target).to(cells)
        misses = (cells - target)[target.isfinite()]
        # A classifier is sure of its training rows, and its doubts show only when it is softened.
        heat = _TEMPERATURE if outputs.following is None else 1
        kept = heat**2 * divergence(wanted.to(outputs.logits) / heat, outputs.logits / heat).mean()
        return kept + weight * misses.cosh().log().mean().to(kept.device)


def batch_map(layers: Sequence[Tensor], kernel: str) -> Tensor:
    """Debiased CKA between all layers, with gradients."""
    flat = []
    for states in layers:
        centred = (states - states.mean(0)).to(layers[0].device)
        gram = centred @ centred.T
        gram = kernels.rbf(gram) if kernel == "rbf" else gram
        # One undefined layer would spoil every gradient.
        gram = gram if gram.isfinite().all() else torch.zeros_like(gram)
        flat.append(kernels.centred_kernel(gram).flatten())
    units = nn.functional.normalize(torch.stack(flat), eps=1e-20)
    return units @ units.T


def _rate(steps: int, step: int) -> float:
    return min(1, (step + 1) / (1 + steps / 20)) * (1 + math.cos(math.pi * step / steps)) / 2


def trainable_copy(feed: Feed) -> Feed:
    """Token embeddings stay fixed."""
    return feed.through(trainable(feed.network, embeddings=isinstance(feed, TensorFeed)))
