"""The search over layers, and over heads within them, for each fold's best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from stethos.errors import InputError
from stethos.methods.probes.features import Features
from stethos.notices import progress
from stethos.store.steps import resumable
from stethos.workflows.sweep import Outcome, Sweep
from stethos.workflows.units import Site, Units


@dataclass(frozen=True)
class Layer:
    """A layer's outcome. Where it has heads, each fold has the head that is best for it."""

    number: int
    outcome: Outcome
    sites: dict[Site, Outcome]
    features: Features  # of its best site


@dataclass(frozen=True)
class Search:
    outcome: Outcome  # nested: each fold is scored at the site that the other folds chose
    errors: dict[Site, float]
    penalties: dict[Site, float]

    @property
    def best(self) -> Site:
        return min(self.errors, key=self.errors.__getitem__)


def search(
    sweep: Sweep,
    units: Units,
    visit: Callable[[Layer], None] = lambda _: None,
    description: str = "Fitting probes",
) -> Search:
    """One layer is held at a time, so `visit` takes what it needs of each that is defined."""
    best = None
    errors: dict[Site, float] = {}
    penalties: dict[Site, float] = {}
    for layer in _layers(sweep, units, description):
        visit(layer)
        best = best.or_better(layer.outcome, sweep.task.folds) if best else layer.outcome
        errors |= {site: float(np.mean(found.errors)) for site, found in layer.sites.items()}
        penalties |= {site: found.penalty for site, found in layer.sites.items()}
        del layer
    if best is None:
        raise InputError(
            "Every row has the same state at every layer read, so there is nothing to probe. "
            "Check --text, --pool and --layers."
        )
    return Search(best, errors, penalties)


def _layers(sweep: Sweep, units: Units, description: str) -> Iterator[Layer]:
    with progress(description, len(units.activations.layers), "layer") as bar:
        for number in units.activations.layers:
            features = {site: units.features(site) for site in units.sites(number)}
            sites = {site: _outcome(sweep, f) for site, f in features.items() if f.varies}
            if sites:
                outcome = reduce(lambda a, b: a.or_better(b, sweep.task.folds), sites.values())
                best = min(sites, key=lambda site: sites[site].errors.mean())
                yield Layer(number, outcome, sites, features[best])
            del features
            bar.update()


def _outcome(sweep: Sweep, features: Features) -> Outcome:
    """A large layer's fits take minutes, so an interrupted study does not repeat them."""
    task = sweep.task
    known = [features.mean.cpu().numpy(), task.labels.values, task.folds]
    fields: Any = resumable("probes", known, lambda: list(vars(sweep.outcome(features)).values()))
    return Outcome(*fields)
