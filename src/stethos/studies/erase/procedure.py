"""Fit erasers and their controls on some groups, and measure the behaviour on the others."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers
from stethos.engine.chaining import chain
from stethos.engine.editing import Positions, belonging, erasers_of
from stethos.engine.edits import Edit, Variant, marked
from stethos.engine.encoding import Pool, default_pool
from stethos.engine.readouts import is_classifier
from stethos.errors import InputError
from stethos.methods.erasers.contract import Eraser, Method, Moments
from stethos.methods.erasers.leace import leace
from stethos.methods.erasers.nullspace import inlp, nullspace
from stethos.notices import progress
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.significance import lower_bound
from stethos.store.directions import FittedEraser
from stethos.studies.erase.probes import FreshProbes
from stethos.studies.erase.request import Request
from stethos.studies.erase.result import ErasedLayer, EraseResult, Erasure
from stethos.studies.erase.verdict import verdict
from stethos.workflows import behaviour
from stethos.workflows.concept import Concept, Side, layers_at, records, states_of
from stethos.workflows.ordinary import harm, ordinary_texts
from stethos.workflows.reading import encoded_as, name_of, open_model, weights_fingerprint

METHODS: dict[str, Method] = {"leace": leace, "inlp": inlp, "nullspace": nullspace}
Erasers = dict[int, Eraser]  # by layer, applied together


@dataclass
class _Trial:
    real: Erasers
    controls: dict[str, list[Erasers]]  # the draws of each kind
    decodable: bool
    fields: dict[str, Any] = field(default_factory=dict)

    @property
    def members(self) -> list[Erasers]:
        return [self.real, *(draw for draws in self.controls.values() for draw in draws)]


def run(request: Request) -> EraseResult:
    return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.asked, self.data = request, request.asked, request.data
        asked, self.prompts = self.asked, request.asked.prompts
        self.ordinary = ordinary_texts(asked["ordinary"])
        self.model = open_model(asked["model"], asked.examples, asked.options)
        self.options, self.given = asked.options, None
        if (
            source := asked["layer_of"] if asked["eraser"] is None else asked["eraser"]
        ) is not None:
            fitted = belonging(source, self.model)
            self.options = self.options | {"layers": fitted.layers, "site": fitted.site}
            self.given = None if asked["eraser"] is None else erasers_of(fitted)
        self.layers = layers_at(self.model, self.options["site"], self.options["layers"])
        self.kind = self._kind()
        self.positions: Literal["read", "all"] = asked["positions"] or (
            "read" if self.kind == "choice" else "all"
        )
        self.random = np.random.default_rng([asked["seed"], 1])
        self.generator = torch.Generator().manual_seed(asked["seed"])
        encoded = encoded_as(self.model, self.prompts, self.options, self._pool())
        self.concept = Concept.of(self.data, encoded, request.held)
        self.judged = self.concept.side(held=True)
        self.behaviour = self._behaviour()
        if self.kind in ("masked", "loss") and not self.model.causal:
            # Erasers are fitted on the kind of input that they will meet.
            hidden, _ = behaviour.masked(self.model, encoded.sequences, asked["mask_rate"], 0)
            self.concept = Concept.of(self.data, replace(encoded, sequences=hidden), request.held)
        self.targets = self.concept.targets(asked["controls"], self.random)
        self.probes = FreshProbes(self.concept, self.random)

    def _kind(self) -> Any:
        if self.asked["behaviour"]:
            return self.asked["behaviour"]
        if self.request.continuations:
            return "choice"
        if is_classifier(self.model):
            return "classifier"
        return "loss" if self.model.causal else "masked"

    def _pool(self) -> Pool:
        """Each token that is edited is fitted on, so none is averaged."""
        whole = self.positions == "all" or self.data.words is not None
        pool = self.options["pool"] or ("all" if whole else default_pool(self.model))
        return "all" if pool == "mean" else pool

    def _behaviour(self) -> behaviour.Behaviour:
        asked, model, rows, texts = self.asked, self.model, self.judged.rows, self.judged.texts
        everywhere = self.positions == "all"
        if callable(self.kind):
            if not everywhere and (
                self._pool() != "last" or self.options["span"] or self.options["turn"]
            ):
                raise InputError(
                    "Under a function, edits go at the last token or at all. Use --positions all."
                )
            at: Positions = "all" if everywhere else "last"
            table = records(self.data.examples.table.columns, rows)
            return behaviour.custom(model, self.kind, table, at)
        if pair := self.request.continuations:
            options = pair.first, pair.second
            return behaviour.choice(model, self.prompts, rows, texts, options, onward=everywhere)
        if self.kind == "classifier":
            return behaviour.classifier(model, texts, [self.request.targets[row] for row in rows])
        if model.causal and self.kind == "masked":
            raise InputError(f"{model.name} is a decoder, and has no masks. Use --behaviour loss.")
        if (
            model.causal
            and not everywhere
            and (self.judged.reads.stops == texts.lengths[self.judged.reads.rows]).all()
        ):
            raise InputError("Nothing follows the last token to be harmed. Use --positions all.")
        loss = self.kind == "loss"
        return behaviour.words(model, texts, loss=loss, rate=asked["mask_rate"], seed=asked["seed"])

    def _marks(self, side: Side) -> Integers:
        if self.positions == "read":
            return side.marks
        if self.model.causal:
            return marked(side.texts)
        # An encoder's special tokens are outliers, which only an eraser fitted on them can take.
        return side.marks | ~np.isin(side.texts.items, self.model.tokenizer.all_special_ids)

    def _fit(self, states: Tensor, rank: int | None) -> list[Eraser]:
        """The real eraser and its shuffled controls, or none where the layer is undefined."""
        moments = Moments().update(states, self.targets)
        return METHODS[self.asked["method"]](moments, rank) if moments.varies else []

    def _single_layers(self) -> dict[int, _Trial]:
        trials, concept = {}, self.concept
        captured = states_of(self.model, concept.encoded, self.prompts, self.options, self.layers)
        device = self.model.borrowed.device
        with progress("Fitting erasers", len(self.layers), "layer") as bar:
            for index, layer in enumerate(self.layers):
                states = captured[index].to(device)
                if erasers := self._fit(
                    states[~concept.held], self.given[layer].rank if self.given else None
                ):
                    real = (self.given[layer] if self.given else erasers[0]).to(device)
                    shuffled = [{layer: e} for e in erasers[1:] if e.rank == real.rank]
                    fields = self.probes.fields(states, real, len(self.layers)) | {
                        "rank": real.rank
                    }
                    controls = self._controls({layer: real}, shuffled)
                    trials[layer] = _Trial(
                        {layer: real}, controls, bool(fields["decodable"]), fields
                    )
                bar.update()
        if not trials:
            raise InputError(
                "Every row has the same state at every layer read, so there is nothing to erase. "
                "Check --text, --pool and --layers."
            )
        return trials

    def _controls(self, real: Erasers, shuffled: list[Erasers]) -> dict[str, list[Erasers]]:
        random = [
            {layer: eraser.at_random(self.generator) for layer, eraser in real.items()}
            for _ in range(self.asked["controls"])
        ]
        return {"random": random} | ({"shuffled": shuffled} if shuffled else {})

    def _in_sequence(self, layers: list[int], decodable: bool) -> _Trial:
        if self.given:
            return _Trial(self.given, self._controls(self.given, []), decodable)
        side = self.concept.side(held=False)
        reads, marks = side.texts.starts[side.reads.rows] + side.reads.starts, self._marks(side)

        def chained(ranks: list[int] | None) -> Erasers:
            def fit(states: Tensor) -> Eraser:
                moments = Moments().update(states, self.targets[:, [int(ranks is not None)]])
                return METHODS[self.asked["method"]](moments, ranks.pop(0) if ranks else None)[0]

            edits = chain(self.model, side.texts, marks, reads, layers, fit, self.options["site"])
            return {edit.layer: edit.change for edit in edits}  # type: ignore[misc]

        real = chained(None)
        shuffled = chained([eraser.rank for eraser in real.values()])
        return _Trial(real, self._controls(real, [shuffled]), decodable)

    def _edits(self, erasers: Erasers) -> list[Edit]:
        return [Edit(layer, eraser, self.options["site"]) for layer, eraser in erasers.items()]

    def _judge(self, trials: list[_Trial]) -> behaviour.Scores:
        """Fill in each trial's fields."""
        marks = self._marks(self.judged)
        members = [erasers for trial in trials for erasers in trial.members]
        scores = self.behaviour([Variant(self._edits(erasers), marks) for erasers in members])
        if self.asked["chance"] is not None:
            scores = replace(scores, chance=self.asked["chance"])
        groups, sign = self.judged.groups[scores.rows], -1 if scores.kind == "loss" else 1
        harms = harm(self.model, self.ordinary, [self._edits(trial.real) for trial in trials])
        at = 1
        for trial, cost in zip(trials, harms, strict=True):
            erased, kinds = scores.values[at], {}
            change = scores.graded[at] - scores.graded[0]
            trial.fields["graded"] = measures.mean(change, groups).estimate()
            at += 1
            for kind, draws in trial.controls.items():
                kinds[kind] = scores.values[at : at + len(draws)].mean(0)
                at += len(draws)
            worst = min(kinds, key=lambda kind: sign * kinds[kind].mean())
            effect, drop = (
                measures.mean(sign * (other - erased), groups)
                for other in (kinds[worst], scores.values[0])
            )
            shown = kinds | {"erased": erased, "control": kinds[worst]}
            trial.fields |= {k: scores.estimate(measures.mean(v, groups)) for k, v in shown.items()}
            trial.fields |= {
                "control_kind": worst,
                "effect": _effect(effect, scores.kind),
                "harm": cost,
                "used": trial.decodable
                and effect.value >= self.asked["margin"]
                and all(lower_bound(measure, len(trials)) > 0 for measure in (effect, drop)),
            }
        return scores

    def result(self) -> EraseResult:
        asked, singles, sequence = self.asked, self._single_layers(), None
        if len(singles) > 1 and (asked["all_layers"] or self.given):
            sequence = self._in_sequence(list(singles), any(t.decodable for t in singles.values()))
        # An eraser of several layers was fitted to be applied whole.
        alone = {} if sequence and self.given else singles
        scores = self._judge([*alone.values(), *filter(None, [sequence])])
        layers = [
            ErasedLayer(layer=n, **(singles[n].fields if n in singles else {"defined": False}))
            for n in self.layers
        ]
        together = Erasure(**sequence.fields) if sequence else None
        clean = scores.estimate(measures.mean(scores.values[0], self.judged.groups[scores.rows]))
        best = max(alone, key=lambda n: alone[n].fields["effect"].value, default=None)
        fingerprint = weights_fingerprint(self.model, self.options)
        pair = self.request.continuations
        result = EraseResult(
            verdict=verdict(
                scores,
                clean,
                layers,
                together,
                margin=asked["margin"],
                probe_chance=self.probes.chance,
                model=name_of(self.model),
                label=self.data.label,
            ),
            notes=[
                *self.data.notes,
                *self.concept.encoded.notes,
                *(pair.notes if pair else []),
                *self._notes(singles),
            ],
            provenance=asked.provenance(self.model.name, fingerprint),
            label=self.data.label,
            method="the one given" if self.given else asked["method"],
            behaviour=scores.name,
            positions=self.positions,
            fitted_rows=len(self.concept.side(held=False).rows),
            judged_rows=len(self.judged.rows),
            margin=asked["margin"],
            chance=scores.chance,
            probe_chance=self.probes.chance,
            clean=clean,
            best_layer=best,
            layers=layers,
            all_layers=together,
        )
        kept = {"eraser": None if best is None else alone[best], "eraser-all-layers": sequence}
        files = {
            f"{name}.safetensors": FittedEraser(
                model=self.model.name,
                fingerprint=fingerprint,
                site=self.options["site"],
                label=self.data.label,
                parts={n: (e.left, e.right, e.centre) for n, e in trial.real.items()},
            ).to_bytes()
            for name, trial in kept.items()
            if trial
        }
        return result.with_files(files)

    def _notes(self, singles: dict[int, _Trial]) -> list[str]:
        notes = []
        if undefined := [str(layer) for layer in self.layers if layer not in singles]:
            notes.append(
                f"Undefined layers, where all rows have one state: {', '.join(undefined)}."
            )
        if self.given:
            notes.append("The eraser was given, and may have been fitted on the rows judged here.")
        return notes


def _effect(effect: measures.Measure, kind: str) -> Estimate:
    """Where few answers flip the usual interval shrinks to nothing, so a rate's is kept wider."""
    estimate = effect.estimate()
    if kind != "rate":
        return estimate
    least = 3 / len(effect.influence)  # the rule of three
    low, high = min(estimate.low, effect.value - least), max(estimate.high, effect.value + least)
    return estimate.model_copy(update={"low": max(low, -1), "high": min(high, 1)})
