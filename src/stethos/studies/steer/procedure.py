"""Find a direction on some groups, add it at several strengths, and measure on the others."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data import names
from stethos.engine.editing import belonging
from stethos.engine.edits import Edit, Variant, adding, marked
from stethos.errors import InputError
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL, STRONG_AUROC
from stethos.stats.measures import Array, Measure
from stethos.store.directions import Direction
from stethos.studies.steer.fitting import Gaps, contrast
from stethos.studies.steer.request import Request
from stethos.studies.steer.result import Dose, Sample, SteerResult
from stethos.studies.steer.samples import generated
from stethos.studies.steer.verdict import verdict
from stethos.workflows import behaviour
from stethos.workflows.concept import Concept, layers_at, records, states_of
from stethos.workflows.interventions import prompts_of
from stethos.workflows.ordinary import harm, ordinary_texts
from stethos.workflows.reading import encoded_as, name_of, open_model, weights_fingerprint

_RIVALS = 19  # random directions that one without labels must all beat, for a p-value of 0.05


def run(request: Request) -> SteerResult:
    return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.asked, asked = request, request.asked, request.asked
        self.ordinary = ordinary_texts(asked["ordinary"])
        self.model = model = open_model(asked["model"], asked.examples, asked.options)
        if not (model.causal or asked["behaviour"]):
            raise InputError(
                f"{model.name} does not continue text. Use a decoder, or in Python give a function "
                "as the behaviour."
            )
        self.options, layers = asked.options, None if asked["layer"] is None else [asked["layer"]]
        source = asked["layer_of"] if asked["direction"] is None else asked["direction"]
        if source is not None:
            source = belonging(source, model)
            self.options, layers = self.options | {"site": source.site}, source.layers
        layers = layers_at(model, self.options["site"], layers)
        self.layer = layers[len(layers) // 2]
        pool = self.options["pool"] or ("last" if request.continuations else "mean")
        self.encoded = encoded_as(model, asked.prompts, self.options, pool)
        self.rows = np.flatnonzero(request.held)
        self.texts, self.groups = self.encoded.sequences.take(self.rows), request.groups[self.rows]
        self.generator = torch.Generator().manual_seed(asked["seed"])
        self.fingerprint = weights_fingerprint(model, self.options)
        self.gaps = self._gaps()
        if self.gaps and request.data and asked["direction"] is None:
            source = Direction(
                model=model.name,
                fingerprint=self.fingerprint,
                site=self.options["site"],
                label=request.data.label,
                layer=self.layer,
                vector=self.gaps.vector,
                centre=self.gaps.centre,
            )
        self.direction = Direction.load(source)
        self.length = float(self.direction.vector.norm())
        if not self.length:
            raise InputError("This direction has no length. Fit it again.")
        self.strengths = [-size for size in request.strengths[::-1]] + request.strengths

    def _gaps(self) -> Gaps | None:
        if not self.request.data:
            return None
        asked, concept = self.asked, Concept.of(self.request.data, self.encoded, self.request.held)
        states = states_of(self.model, self.encoded, asked.prompts, self.options, [self.layer])[0]
        return Gaps.of(
            concept, states, asked["controls"], np.random.default_rng([asked["seed"], 1])
        )

    def _edit(self, vector: Tensor, strength: float) -> list[Edit]:
        scaled = vector * (strength * self.length / vector.norm())
        return [Edit(self.layer, adding(scaled), self.options["site"])]

    def _random(self, count: int) -> list[Tensor]:
        return list(torch.randn(count, len(self.direction.vector), generator=self.generator))

    def _responses(self, vectors: list[Tensor], strengths: list[float]) -> tuple[str, Array]:
        """What is measured, and its changes as [vectors, strengths, rows]."""
        model, texts, rows, marks = self.model, self.texts, self.rows, marked(self.texts)
        variants = [Variant(self._edit(v, size), marks) for v in vectors for size in strengths]
        if function := self.asked["behaviour"]:
            measure = behaviour.custom(
                model, function, records(self.asked.examples.table.columns, rows), "all"
            )
            name, found = "the score", measure(variants).values
        elif pair := self.request.continuations:
            ends = pair.first, pair.second
            measure = behaviour.choice(model, self.asked.prompts, rows, texts, ends, onward=True)
            name, found = "the log-odds of --toward against --away", measure(variants).graded
        else:
            name = "the log-probability of positive texts against the others"
            scores = behaviour.words(model, texts, loss=True)(variants)
            found = np.stack([np.bincount(scores.rows, v, len(texts)) for v in scores.graded])
            labels = self.gaps.judged.labels  # type: ignore[union-attr]
            found = (found - found.mean(1, keepdims=True)) * contrast(labels.values, labels.numeric)
        return name, (found[1:] - found[0]).reshape(len(vectors), len(strengths), -1)

    def _mean(self, values: Array) -> Measure:
        return measures.mean(values, self.groups)

    def _harms(self, vector: Tensor) -> list[Estimate | None]:
        return harm(
            self.model, self.ordinary, [self._edit(vector, size) for size in self.strengths]
        )

    def _doubt(self, effect: float, strength: float) -> str | None:
        """Any direction moves all rows alike, so rows cannot show that this one is special."""
        if self.gaps:
            auroc, p_value = self.gaps.separation(self.direction.vector)
            if p_value <= LEVEL:
                return None
            if auroc is None or auroc.high >= STRONG_AUROC:
                return "too few groups are held out to tell whether the direction separates them"
            return "the direction does not separate the held-out labels"
        rivals = self._responses(self._random(_RIVALS), [-strength, strength])[1].mean(2)
        ahead = effect > np.diff(rivals).max() / 2
        return None if ahead else f"one of {_RIVALS} random directions does as much"

    def _doses(self, harms: dict[str, Any], responses: dict[str, Array]) -> list[Dose]:
        rows: list[dict[str, Any]] = [
            {"strength": strength}
            | {name: found[at] for name, found in harms.items()}
            | {name: self._mean(found[at]).estimate() for name, found in responses.items()}
            for at, strength in enumerate(self.strengths)
        ]
        nothing = {
            name: value and Estimate(value=0, low=0, high=0) for name, value in rows[0].items()
        }
        rows.insert(len(rows) // 2, nothing | {"strength": 0})
        return [Dose(**row) for row in rows]

    def result(self) -> SteerResult:
        asked, strengths, vector = self.asked, self.strengths, self.direction.vector
        random = self._random(asked["controls"])
        harms = {"harm": self._harms(vector), "random_harm": self._harms(random[0])}
        costs = zip(strengths, harms["harm"], strict=True)
        harmful = {abs(size) for size, cost in costs if cost and cost.value > asked["max_harm"]}
        tested = max(set(self.request.strengths) - harmful, default=self.request.strengths[0])

        def effect_of(responses: Array) -> Array:
            return (responses[strengths.index(tested)] - responses[strengths.index(-tested)]) / 2

        shuffled = self.gaps.shuffled if self.gaps else []
        name, (real, *others) = self._responses([vector, *random, *shuffled], strengths)
        # A control has no right way round, so each gets the one that helps it.
        turned = [draw if effect_of(draw).mean() >= 0 else draw[::-1] for draw in others]
        kinds = {"random": turned[: len(random)], "shuffled": turned[len(random) :]}
        controls = {kind: np.mean(draws, axis=0) for kind, draws in kinds.items() if draws}
        effect = self._mean(effect_of(real))
        control = self._mean(max(map(effect_of, controls.values()), key=np.mean))
        excess, label = (effect - control).estimate(), self.direction.label or "the direction"
        result = SteerResult(
            verdict=verdict(
                effect.estimate(),
                control.estimate(),
                excess,
                doubt=self._doubt(effect.value, tested),
                fluent=tested not in harmful,
                strength=tested,
                margin=asked["margin"],
                model=name_of(self.model),
                label=label,
            ),
            notes=self._notes(),
            provenance=asked.provenance(self.model.name, self.fingerprint),
            label=label,
            response=name,
            layer=self.layer,
            length=self.length,
            judged_rows=len(self.rows),
            margin=asked["margin"],
            max_harm=asked["max_harm"],
            strength=tested,
            effect=effect.estimate(),
            control_effect=control.estimate(),
            excess=excess,
            separation=self.gaps.separation(vector)[0] if self.gaps else None,
            doses=self._doses(harms, controls | {"response": real}),
            samples=self._samples(tested),
        )
        return result.with_files({Direction.FILE: self.direction.to_bytes()})

    def _samples(self, strength: float) -> list[Sample]:
        prompts, rows = self.asked.prompts, self.rows[: self.asked["samples"]]
        if not (len(rows) and self.model.causal and hasattr(self.model.borrowed, "generate")):
            return []
        texts = self.encoded.sequences.take(rows)
        if own := self.asked["prompt"]:
            # The user's prompts have no row, so a setting that names a column cannot apply.
            columns = set(map(names.fold, self.asked.examples.table.columns))
            given: dict[str, Any] = {
                "system": self.options["system"],
                "tools": self.options["tools"],
            }
            kept = {k: v for k, v in given.items() if names.fold(str(v)) not in columns}
            prompts, rows = prompts_of(own, chat=bool(prompts.chats), **kept), np.arange(len(own))
            texts = encoded_as(self.model, prompts, self.options, "last").sequences
        edits = (self._edit(self.direction.vector, sign * strength) for sign in (-1, 0, 1))
        written = [generated(self.model, texts, e, self.asked["sample_tokens"]) for e in edits]
        return [
            Sample(prompt=prompts.texts[row], away=away, plain=plain, toward=toward)
            for row, away, plain, toward in zip(rows, *written, strict=True)
        ]

    def _notes(self) -> list[str]:
        data, pair = self.request.data, self.request.continuations
        notes = [*(data.notes if data else self.asked.examples.table.notes), *self.encoded.notes]
        if self.asked["direction"] is not None:
            notes.append("The direction was given, and may have been fitted on these rows.")
        elif data and not data.labels.numeric:
            notes.append(f"Positive strengths point to the class {data.labels.classes[-1]!r}.")
        return notes + (pair.notes if pair else [])
