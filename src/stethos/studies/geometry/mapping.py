"""The part that needs no model: curves, their nulls, and zones."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from stethos.data import splits
from stethos.data.ragged import Integers
from stethos.errors import InputError
from stethos.methods.devices import choose_device
from stethos.methods.geometry.curves import Trace, path
from stethos.methods.geometry.zones import Zone, zones
from stethos.stats.measures import Array
from stethos.stats.separation import band, family_p_values
from stethos.store.activations import Activations
from stethos.store.directions import Direction
from stethos.studies.geometry import result
from stethos.studies.geometry.request import Request

SHUFFLES = 999
SPLITS = 10
LEVEL = 0.01
_FEWEST_GROUPS_TO_SWAP = 12  # 2,048 ways, so that a p-value can get well under the level


def shuffled_labels(
    request: Request, rows: Integers, count: int, random: np.random.Generator
) -> Array:
    """[count, rows]: labellings that are as likely as the real one if the concept is not there."""
    positive = request.data.labels.values[rows] == 1
    groups = splits.numbered(request.data.groups[rows].tolist())
    sizes = np.bincount(groups)
    if len(sizes) >= _FEWEST_GROUPS_TO_SWAP and (2 * np.bincount(groups, positive) == sizes).all():
        # A whole group swaps its classes, or else what its pairs share would pass for a concept.
        return positive ^ (random.random((count, len(sizes))) < 0.5)[:, groups]
    if request.pairs is not None:
        groups = splits.numbered(request.pairs[rows].tolist())
    return np.stack([splits.permuted(positive, groups, random) for _ in range(count)])


def _halves(positive: Array, groups: Integers, count: int, random: np.random.Generator) -> Array:
    """[count, rows]. Groups of like labels are dealt in turn, so each half has both classes."""
    groups = splits.numbered(groups.tolist())
    kinds = np.sign(2 * np.bincount(groups, positive) / np.bincount(groups) - 1)
    places = np.argsort(np.argsort(kinds + random.random((count, len(kinds)))))
    return places[:, groups] % 2 == 0


@dataclass(frozen=True)
class Mapping:
    """Of some rows. Its zones count layers from the first of `layers`."""

    layers: list[int]
    trace: Trace
    first: int  # the first block that has a direction
    zones: list[Zone]

    @classmethod
    def of(
        cls,
        request: Request,
        activations: Activations,
        rows: Integers,
        random: np.random.Generator,
        splits: int = SPLITS,
    ) -> Self:
        data, device = request.data, choose_device(request.options["device"])
        positive, index = data.labels.values[rows] == 1, torch.from_numpy(rows)
        trace = Trace.of(
            (activations.layer(layer)[index].to(device) for layer in activations.layers),
            positive,
            shuffled_labels(request, rows, SHUFFLES, random),
            _halves(positive, data.groups[rows], splits, random),
        )
        blocks = np.flatnonzero(trace.defined & (np.array(activations.layers) > 0))
        if not len(blocks):
            raise InputError(
                "The two classes have the same mean state at every layer, so there is no direction "
                "to follow. Check --text, --label and --pool."
            )
        found = zones(
            trace.real.separation[0],
            trace.coherence[0],
            trace.real.velocity[0],
            first=int(blocks[0]),
            rule=request["rule"],
            threshold=request["threshold"],
        )
        return cls(activations.layers, trace, int(blocks[0]), found)

    @cached_property
    def p_values(self) -> Array:
        """For each layer, and 1 before the first block."""
        real, null = self.trace.real.separation[0], self.trace.shuffled.separation
        found = family_p_values(real[self.first :], null[:, self.first :])
        return np.pad(found, (self.first, 0), constant_values=1)

    def p_value(self, zone: Zone) -> float:
        return float(self.p_values[zone.start : zone.end + 1].min())

    @property
    def main(self) -> Zone:
        """The zone with the highest score, of those that pass the null if any does."""
        return max(self.zones, key=lambda zone: (self.p_value(zone) <= LEVEL, zone.score))

    @property
    def most_separation(self) -> float:
        """An upper bound on any block's true separation. Noise adds to it in quadrature."""
        least_noise = np.quantile(self.trace.shuffled.separation, 0.025, axis=0)
        excess = self.trace.real.separation[0] ** 2 - least_noise**2
        return float(np.sqrt(excess[self.first :].max(initial=0)))

    def fields(self) -> dict[str, Any]:
        """Its part of the result."""
        trace, layers, main = self.trace, list(self._layers()), self.main
        known = trace.defined & (np.arange(len(layers)) >= self.first)
        points, share = path(trace.real.directions[0, known])
        both = np.outer(trace.defined, trace.defined)
        return {
            "p_value": float(self.p_values.min()),
            "separation": trace.real.separation[0].tolist(),
            "coherence": [layer.coherence for layer in layers],
            "angular_velocity": [layer.angular_velocity for layer in layers],
            "zones": [self._zone(zone) for zone in self.zones],
            "main_zone": self.zones.index(main),
            "layers": layers,
            "cosines": np.where(both, trace.cosines.astype(float).round(4), None).tolist(),  # type: ignore[call-overload]
            "path": list(
                zip(np.array(self.layers)[known].tolist(), *points.T.tolist(), strict=True)
            ),
            "path_share": share,
        }

    def files(self, **about: Any) -> dict[str, bytes]:
        """The main zone's settled probe and its peak's direction. `about` says whose they are."""

        def saved(at: int, source: int) -> bytes:
            vector, centre = map(torch.tensor, (self.trace.gaps[source], self.trace.centres[at]))
            return Direction(
                layer=self.layers[at], vector=vector, centre=centre, **about
            ).to_bytes()

        main = self.main
        return {
            Direction.FILE: saved(main.handoff, main.probe),
            f"peak-{Direction.FILE}": saved(main.peak, main.peak),
        }

    def _layers(self) -> Iterable[result.Layer]:
        trace, defined, stability = self.trace, self.trace.defined, self.trace.stability
        real, null, halves = (c.velocity for c in (trace.real, trace.shuffled, trace.halves))
        for at, layer in enumerate(self.layers):
            if not defined[at]:
                yield result.Layer(layer=layer, defined=False)
                continue
            turns = at > 0 and defined[at - 1]
            yield result.Layer(
                layer=layer,
                separation=trace.real.separation[0, at],
                separation_null=band(trace.shuffled.separation[:, at]),
                separation_halves=band(trace.halves.separation[:, at]),
                p_value=self.p_values[at] if at >= self.first else None,
                coherence=trace.coherence[0, at],
                coherence_halves=band(trace.coherence[1:, at]),
                angular_velocity=real[0, at] if turns else None,
                angular_velocity_null=band(null[:, at]) if turns else None,
                angular_velocity_halves=band(halves[:, at]) if turns else None,
                stability=band(stability[:, at]),
            )

    def _zone(self, zone: Zone) -> result.Zone:
        number = self.layers
        return result.Zone(
            start=number[zone.start],
            peak=number[zone.peak],
            end=number[zone.end],
            handoff=number[zone.handoff],
            settled=zone.settled,
            steady_since=None if zone.steady_since is None else number[zone.steady_since],
            probe_layer=number[zone.probe],
            score=zone.score,
            entry_exit_cosine=self.trace.real.cosine(zone.start, zone.end)[0],
            entry_exit_cosine_null=band(self.trace.shuffled.cosine(zone.start, zone.end)),
            p_value=self.p_value(zone),
        )
