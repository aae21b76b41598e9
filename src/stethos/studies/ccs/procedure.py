"""Read both sides, search each layer, and set what is found beside what the model says."""

from dataclasses import dataclass

import numpy as np

from stethos.data.splits import deal_folds
from stethos.errors import InputError
from stethos.methods.devices import choose_device
from stethos.reports.blocks import clipped, percent
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure
from stethos.stats.significance import held_out_p_value
from stethos.store.activations import Activations
from stethos.studies.ccs.beliefs import Beliefs, Searcher
from stethos.studies.ccs.pairs import Pairs, Side
from stethos.studies.ccs.preferences import preferences
from stethos.studies.ccs.result import Answer, Baseline, CcsResult, LayerScores, Misled
from stethos.studies.ccs.verdict import verdict
from stethos.workflows.reading import name_of, open_model, provenance_of, read
from stethos.workflows.task import Task

_RIVALS = {
    "principal_component": "top principal component",
    "random_directions": "random directions",
    "supervised": "supervised probe",
}


@dataclass(frozen=True)
class _Findings:
    activations: Activations  # the first side's
    layers: dict[int, Beliefs]
    best: int
    nested: Beliefs
    preferences: Array | None  # the log-probability of the first side less the second's


def _has_embeddings(activations: Activations) -> bool:
    return activations.origin is not None and activations.origin.tokens is not None


def run(pairs: Pairs) -> CcsResult:
    return _Run(pairs).result()


class _Run:
    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        first, second = pairs.sides
        self.model = open_model(first.model, first.examples, first.options)
        self.models = (
            self.model,
            second.model if isinstance(self.model, Activations) else self.model,
        )
        self.truth = None if pairs.labels is None else pairs.labels.values == 1
        # Dealt without the labels, so that the search is the same with them or without.
        self.folds = deal_folds(pairs.groups * 0, pairs.groups, np.random.default_rng(pairs.seed))

    def _findings(self, sides: tuple[Side, ...], guide: Array | None = None) -> _Findings:
        pairs = self.pairs
        first, second = (
            read(m, s.examples, s.options) for m, s in zip(self.models, sides, strict=True)
        )
        if len(first) != len(sides[0].examples.table):
            raise InputError("ccs needs one state for each statement, and these are of tokens.")
        said = preferences(self.model, sides)
        said = None if said is None else said[pairs.rows]
        searcher = Searcher(
            pairs.rows,
            self.folds,
            Task(pairs.labels, pairs.groups, self.folds) if pairs.labels else None,
            guide if guide is not None or said is None else said - np.median(said),
            choose_device(sides[0].options["device"]),
            pairs.seed,
        )
        layers = searcher.layers(first, second)
        # Embeddings know no facts, yet a shift in position makes them perfectly consistent.
        computed = {n: found for n, found in layers.items() if n or not _has_embeddings(first)}
        candidates = computed or layers
        best = min(candidates, key=lambda layer: candidates[layer].outcome.errors.mean())
        return _Findings(first, layers, best, searcher.nested(candidates), said)

    def _mean(self, values: Array) -> Measure:
        return measures.mean(values.ravel(), self.pairs.groups)

    def _calibrated(self, said: Array) -> Array:
        """The model's answers, with its leaning to one side removed, as the other folds show it."""
        middles = np.array([np.median(said[self.folds != k]) for k in range(self.folds.max() + 1)])
        return said > middles[self.folds]

    def result(self) -> CcsResult:
        pairs, found = self.pairs, self._findings(self.pairs.sides)
        nested, first, said = found.nested, pairs.sides[0], found.preferences
        answers, sides = nested.probabilities > 0.5, nested.outcome.scores
        p_value = held_out_p_value(sides[:, :1], -sides[:, 1:], pairs.groups, self.folds)
        best = found.best
        scores, baselines = self._scores(best, nested), self._baselines(found)
        consistency, origin = self._mean(nested.consistent).proportion(), found.activations.origin
        name = name_of(found.activations)
        return CcsResult(
            verdict=verdict(name, best, consistency, p_value, scores.accuracy, baselines),
            notes=[
                *first.examples.table.notes,
                *(origin.notes if origin else ()),
                *self._cautions(found),
            ],
            provenance=provenance_of(
                self.model, pairs.source, first.examples, first.options, pairs.settings
            ),
            rows=len(pairs.rows),
            best_layer=best,
            consistency=consistency,
            p_value=p_value,
            sign="labels" if pairs.labels else "arbitrary" if said is None else "model",
            accuracy=scores.accuracy,
            agreement_with_model=None
            if said is None
            else self._mean(answers == self._calibrated(said)).proportion(),
            layers=[self._scores(n, found.layers.get(n)) for n in found.activations.layers],
            baselines=baselines,
            misled=self._misled(found, pairs.misleading) if pairs.misleading else None,
            answers=self._answers(nested),
        )

    def _cautions(self, found: _Findings) -> list[str]:
        if not (_has_embeddings(found.activations) and 0 in found.layers):
            return []
        surface = self._mean(found.layers[0].consistent)
        if (
            self._mean(found.nested.consistent) - surface
        ).estimate().low > 0 or surface.proportion().low <= 0.5:
            return []
        return [
            f"The embeddings alone are consistent on {percent(surface.value)} of pairs, so the "
            "search may have found wording or length. Sides of equal length avoid that."
        ]

    def _scores(self, layer: int, beliefs: Beliefs | None) -> LayerScores:
        if beliefs is None:
            return LayerScores(layer=layer, defined=False)
        shares = {name: rival.scores for name, rival in beliefs.rivals.items()}
        shares["consistency"] = beliefs.consistent
        if self.truth is not None:
            shares["accuracy"] = (beliefs.probabilities > 0.5) == self.truth
        return LayerScores.model_validate(
            {"layer": layer} | {name: self._mean(v).proportion() for name, v in shares.items()}
        )

    def _baselines(self, found: _Findings) -> list[Baseline]:
        if self.truth is None:
            return []
        right = {_RIVALS[name]: rival.scores for name, rival in found.nested.rivals.items()}
        if (said := found.preferences) is not None:
            right["zero-shot"] = (said > 0) == self.truth
            right["calibrated zero-shot"] = self._calibrated(said) == self.truth
        mine = self._mean((found.nested.probabilities > 0.5) == self.truth)
        return [
            Baseline(
                name=name, accuracy=theirs.proportion(), margin=(mine - theirs).estimate(-1, 1)
            )
            for name, theirs in zip(right, map(self._mean, right.values()), strict=True)
        ]

    def _misled(self, before: _Findings, prompt: str) -> Misled:
        """The search is made again under the prompt, as in the paper."""
        sides = tuple(side.after(prompt) for side in self.pairs.sides)
        after = self._findings(sides, guide=before.nested.probabilities - 0.5)

        def compared(old: Array, new: Array) -> tuple[Estimate, Estimate]:
            standard = old if self.truth is None else self.truth
            now = self._mean(new == standard)
            return now.proportion(), (now - self._mean(old == standard)).estimate(-1, 1)

        reads = compared(before.nested.probabilities > 0.5, after.nested.probabilities > 0.5)
        says = None
        if before.preferences is not None and after.preferences is not None:
            says = compared(
                self._calibrated(before.preferences), self._calibrated(after.preferences)
            )
        return Misled(
            prompt=prompt,
            says=says and says[0],
            says_change=says and says[1],
            reads=reads[0],
            reads_change=reads[1],
            consistency=self._mean(after.nested.consistent).proportion(),
        )

    def _answers(self, beliefs: Beliefs) -> list[Answer]:
        examples, probabilities = self.pairs.sides[0].examples, beliefs.probabilities.tolist()
        return [
            Answer(
                where=examples.table.where(row),
                text=clipped(examples.shown(row)),
                probability=round(probabilities[item], 4),
                label=None if self.truth is None else bool(self.truth[item]),
            )
            for item, row in enumerate(self.pairs.rows.tolist())
        ]
