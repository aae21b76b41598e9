"""Draw the maps, and then try everything that could show them to mislead."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from stethos.errors import InputError
from stethos.methods.similarity import participation_ratio, sparsity, stability
from stethos.methods.similarity.layers import Layer
from stethos.methods.similarity.measures import Measure, measure_named
from stethos.methods.similarity.null import best_pair_test
from stethos.methods.similarity.profile import responses
from stethos.methods.similarity.shares import Shares
from stethos.notices import progress
from stethos.stats.measures import Array, average
from stethos.studies.compare import function
from stethos.studies.compare.audit import audit_rows, disagreements
from stethos.studies.compare.request import Request
from stethos.studies.compare.result import (
    Behaviour,
    CompareResult,
    Description,
    Null,
    Pair,
    Profile,
    Response,
)
from stethos.studies.compare.verdict import FEWEST_GROUPS, HIGH, changes, verdict
from stethos.workflows.maps import cells_of, defined
from stethos.workflows.pairing import read_paired

Sides = list[list[Layer]]
_LINEAR_IN_ROWS = ("cka", "cka_biased")
_ROWS_FOR_STABILITY, _SPLITS = 128, 10


def run(request: Request) -> CompareResult:
    return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.random = request, np.random.default_rng(request.seed)
        asked = [measure_named(measure) for measure in request.measures or ()]
        by_word = request.data is not None and request.data.words is not None
        self.paired = read_paired(request.lineup, by_word=by_word, keep_models=True)
        self.layers = [list(side.layers.values()) for side in self.paired.sides]
        self.numbers = [list(side.layers) for side in self.paired.sides]
        self.width = max(layer.width for side in self.layers for layer in side)
        self.order = self.random.permutation(len(self.paired))
        self.measures = _distinct([measure_named("cka"), *(asked or self._usual())])
        self.notes = [*self.paired.notes, *(request.data.notes if request.data else ())]

    def _usual(self) -> list[Measure]:
        """Each ignores something else. Two of them need enough rows."""
        rows = len(self.paired)
        enough = {"procrustes": 0, "rsa": 0, "mutual_knn": 20, "svcca": 10 * self.width}
        return [measure_named(name) for name, fewest in enough.items() if rows >= fewest]

    def _taken(self, rows: Array) -> Sides:
        if len(rows) == len(self.paired):
            return self.layers
        taken = {layer: layer.take(np.sort(rows)) for side in self.layers for layer in side}
        return [[taken[layer] for layer in side] for side in self.layers]

    def _rows_for(self, measure: Measure) -> Array:
        if measure.name in _LINEAR_IN_ROWS:
            return self.order
        return self.order[: max(self.request.sample, measure.rows_for_a_column * self.width)]

    def _matched(self, cka: Array) -> list[tuple[int, int]]:
        """Cells at the same relative depth, one for each layer of the shallower model."""
        count = min(cka.shape)
        places = (np.linspace(size - 1, 0, count)[::-1].round().astype(int) for size in cka.shape)
        first, second = (side.judged for side in self.paired.sides)
        matched = [
            (int(i), int(j))
            for i, j in zip(*places, strict=True)
            if self.numbers[0][i] in first and self.numbers[1][j] in second
            if np.isfinite(cka[i, j])
        ]
        if not matched:
            raise InputError(
                "At every depth, nearly all rows have the same state in one of the models, so "
                "there is nothing to compare. Check --text, --pool and --layers."
            )
        return matched

    def result(self) -> CompareResult:
        paired, request = self.paired, self.request
        maps = {"cka": self.measures[0].map(*self.layers)}
        matched, chance = self._matched(maps["cka"]), {}
        with progress("Comparing layers", len(self.measures), "measure") as bar:
            for measure in self.measures:
                xs, ys = self._taken(self._rows_for(measure))
                if measure.name not in maps:
                    maps[measure.name] = measure.map(xs, ys)
                chance[measure.name] = {
                    (i, j): measure.chance(xs[i], ys[j], self.random)
                    for i, j in matched
                    if np.isfinite(maps[measure.name][i, j])
                }
                bar.update()
        shares, (xs, ys) = Shares(), self.layers
        fits, parts = zip(
            *(shares.estimate(xs[i], ys[j], paired.groups) for i, j in matched), strict=True
        )
        audit = audit_rows(paired, maps["cka"], matched, shares, np.mean(parts, axis=0))
        pairs = [
            Pair(
                layer=self.numbers[0][i],
                other_layer=self.numbers[1][j],
                cka=fit.estimate(-1, 1),
                cka_without=audit.map_without[i][j],
                scores={name: defined(cells[i, j]) for name, cells in maps.items()},
                chance={name: defined(found.get((i, j), np.nan)) for name, found in chance.items()},
            )
            for (i, j), fit in zip(matched, fits, strict=True)
        ]
        cka, null, behaviour = average(list(fits)).estimate(-1, 1), self._null(), self._behaviour()
        options = request.lineup.options
        probes = (
            function.probes(paired, request.data, options, request.seed) if request.data else None
        )
        names = [side.name for side in paired.sides]
        names[1] += " (the second)" * (names[0] == names[1])
        rows = f"{len(paired):,} {paired.unit}s"
        described = {layer: self._described(layer) for layer in dict.fromkeys([*xs, *ys])}
        return CompareResult(
            verdict=verdict(names, cka, null, audit, behaviour, probes, rows=rows),
            notes=list(dict.fromkeys(self.notes)),
            provenance=paired.provenance(request.settings),
            names=names,
            other=paired.sides[1].source,
            other_fingerprint=paired.sides[1].fingerprint,
            rows=len(paired),
            groups=paired.groups.max() + 1,
            unit=paired.unit,
            layers=self.numbers,
            maps={name: cells_of(cells) for name, cells in maps.items()},
            map_rows={measure.name: len(self._rows_for(measure)) for measure in self.measures},
            cka=cka,
            pairs=pairs,
            null=null,
            audit=audit,
            disagreements=list(disagreements(pairs)),
            behaviour=behaviour,
            probes=probes,
            misleading=cka.value >= HIGH and bool(changes(behaviour, probes)),
            descriptions=[[described[layer] for layer in side] for side in self.layers],
            profile=self._profile(matched[len(matched) // 2][0]) if request.profile else None,
        )

    def _null(self) -> Null | None:
        """Rows of one text or group cannot be shuffled apart, so one stands for each."""
        firsts = np.sort(np.unique(self.paired.groups[self.order], return_index=True)[1])
        rows = self.order[firsts][: self.request.sample]
        if len(rows) < FEWEST_GROUPS:
            return None
        xs, ys = (
            [
                layer
                for number, layer in zip(side.layers, layers, strict=True)
                if number in side.judged
            ]
            for side, layers in zip(self.paired.sides, self._taken(rows), strict=True)
        )
        count = self.request.permutations
        maximum, threshold, p_value = best_pair_test(xs, ys, count, self.random)
        return Null(
            rows=len(rows),
            permutations=count,
            maximum=maximum,
            threshold=threshold,
            p_value=p_value,
        )

    def _behaviour(self) -> Behaviour | None:
        lineup = self.request.lineup
        try:
            return function.behaviour(self.paired, lineup.options, lineup.group, self.random)
        except function.NotComparableError as reason:
            self.notes.append(f"Predictions were not compared: {reason}.")
            return None

    def _described(self, layer: Layer) -> Description:
        if not layer.varies:
            return Description()
        settings = {"splits": _SPLITS, "rows": _ROWS_FOR_STABILITY, "seed": self.request.seed}
        return Description(
            participation_ratio=participation_ratio(layer.states),
            stability=stability(layer.states, **settings) if layer.width >= 4 else None,
            sparsity=sparsity(layer.states),
        )

    def _profile(self, index: int) -> Profile:
        rows = np.sort(
            max((self._rows_for(m) for m in self.measures[1:]), key=len, default=self.order)
        )
        layer, data, labels = self.layers[0][index].take(rows), self.request.data, None
        if data and data.words is None and 2 <= len(data.labels.classes) <= layer.width:
            labels = data.labels.values[self.paired.rows[rows]]
        measures = self.measures
        if all(measure.name != "cka_biased" for measure in measures):  # the theorem is about it
            measures = [*measures, measure_named("cka_biased")]
        found = responses(layer, measures, labels, self.request.seed).values()
        return Profile(
            layer=self.numbers[0][index], responses=[Response(**asdict(r)) for r in found]
        )


def _distinct(measures: Sequence[Measure]) -> list[Measure]:
    """One of ours counts once. A user's function is renamed if its name is taken."""
    found: dict[str, Measure] = {}
    for measure in measures:
        if measure.name in found and measure.own:
            measure = replace(measure, name=f"{measure.name} {len(found)}")
        found.setdefault(measure.name, measure)
    return list(found.values())
