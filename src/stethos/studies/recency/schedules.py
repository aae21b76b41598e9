"""Training in phases, each of which is saved, so that runs and follow-ups resume from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from stethos.data.ragged import Integers, Ragged, runs
from stethos.engine.model import Model
from stethos.engine.training import Recipe, Tuner, across_ranks
from stethos.notices import notify, progress
from stethos.ranks import this_rank
from stethos.store import cache, snapshots
from stethos.store.keys import digest


@dataclass(frozen=True)
class Phase:
    name: str
    sequences: Ragged
    bundles: Integers  # samples with the same number go into the same batch
    epochs: int
    batch: int
    last_only: bool = False  # only each sample's last token is learned

    def batches(self, random: np.random.Generator) -> list[Integers]:
        """Of like size, so that no step rests on a few leftover samples."""
        bundles = np.unique(self.bundles, return_inverse=True)[1]
        members = Ragged.split(np.argsort(bundles, kind="stable"), np.bincount(bundles))
        even = -(-len(bundles) // -(-len(bundles) // self.batch)) + int(members.lengths.max()) - 1
        found = []
        for _ in range(self.epochs):
            order = random.permutation(len(members))
            found += [members.take(order[run]).items for run in runs(members.lengths[order], even)]
        return found


@dataclass(frozen=True)
class Coach:
    """Trains copies of one model by any number of schedules, which are lists of phases."""

    base: Model
    identity: str | None  # of the base model's function. Without it nothing is saved.
    recipe: Recipe
    seed: int

    def announce(self, schedules: Sequence[Sequence[Phase]]) -> None:
        """Say how long the phases that are not yet saved will take."""
        due, planned = list[Phase](), set[Path]()
        for schedule in schedules:
            paths = self._paths(schedule)
            done = (at + 1 for at, path in enumerate(paths) if path in planned or path.exists())
            due += schedule[max(done, default=0) :]
            planned.update(paths)
        # Every process takes the trial step, or none does.
        across_ranks([wanted := torch.tensor(len(due))])
        if wanted:
            first = schedules[0][0]
            sample = first.sequences.take(self._batches(first, 0)[0])
            pace = Tuner(self.base, self.recipe, self.seed).seconds_for(sample) / len(sample.items)
            seconds = pace * sum(len(phase.sequences.items) * phase.epochs for phase in due)
            notify(f"Training will take about {_duration(seconds)}. Phases to train: {len(due)}.")

    def trained(self, schedule: Sequence[Phase]) -> tuple[Model, list[list[float]]]:
        """The model after the last phase, and each phase's losses."""
        tuner, paths = Tuner(self.base, self.recipe, self.seed), self._paths(schedule)
        losses = self._resume(tuner, paths)
        for at in range(len(losses), len(schedule)):
            phase, batches = schedule[at], self._batches(schedule[at], at)
            with progress(f"Training {phase.name}", len(batches), "step") as bar:
                losses.append(
                    tuner.train(phase.sequences, batches, bar.update, last_only=phase.last_only)
                )
            if paths and this_rank().leads:
                snapshots.keep(paths[at], tuner.weights, losses)
                cache.prune(cache.size_limit())
        return tuner.model, losses

    def _resume(self, tuner: Tuner, paths: list[Path]) -> list[list[float]]:
        """From the latest phase that every process finds whole."""
        across_ranks([torch.zeros(())])  # so that the leader has finished saving
        for path in reversed(paths):
            found = snapshots.kept(path)
            across_ranks([lacking := torch.tensor(int(found is None))])
            if found and not lacking:
                tuner.restore(found[0])
                return found[1]
        return []

    def _batches(self, phase: Phase, at: int) -> list[Integers]:
        return phase.batches(np.random.default_rng([self.seed, at]))

    def _paths(self, schedule: Sequence[Phase]) -> list[Path]:
        """Where each phase is saved, which follows from all that came before it."""
        if self.identity is None:
            return []
        keys = [digest([self.identity, asdict(self.recipe), self.seed])]
        for phase in schedule:
            arrays = phase.sequences.items, phase.sequences.lengths, phase.bundles
            content = [array.tolist() for array in arrays]
            keys.append(digest([keys[-1], content, phase.epochs, phase.batch, phase.last_only]))
        return [cache.cache_folder() / "stages" / f"{key}.safetensors" for key in keys[1:]]


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
