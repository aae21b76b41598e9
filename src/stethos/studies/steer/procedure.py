"""Find a direction on some groups, add it at several strengths, and measure on the others."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data.prompts import Prompts
from stethos.engine.editing import belonging
from stethos.engine.edits import Edit, Variant, adding, marked
from stethos.engine.encoding import Encoded
from stethos.errors import InputError
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure
from stethos.store.directions import Direction
from stethos.studies.steer.request import Request
from stethos.studies.steer.result import Dose, Sample, SteerResult
from stethos.studies.steer.samples import generated
from stethos.studies.steer.verdict import verdict
from stethos.workflows import behaviour
from stethos.workflows.concept import Concept, encoded_as, layers_at, records, states_of
from stethos.workflows.examples import examples_for
from stethos.workflows.ordinary import harm, ordinary_texts
from stethos.workflows.reading import open_model, weights_fingerprint
from stethos.workflows.task import Task

_RIVALS = 19  # random directions that one without labels must all beat, for a p-value of 0.05


def run(request: Request) -> SteerResult:
    return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.asked, asked = request, request.asked, request.asked
        self.prompts: Prompts = asked.examples.prompts  # type: ignore[assignment]
        self.ordinary = ordinary_texts(asked["ordinary"])
        self.model = model = open_model(asked["model"], asked.examples, asked.options)
        if not (model.causal or asked["behaviour"]):
            raise InputError(
                f"{model.name} does not continue text. Use a decoder, or in Python give a function "
                "as the behaviour."
            )
        self.options, self.given = asked.options, None
        layers = None if asked["layer"] is None else [asked["layer"]]
        source = asked["layer_of"] if asked["direction"] is None else asked["direction"]
        if source is not None:
            fitted = belonging(source, model)
            self.options, layers = self.options | {"site": fitted.site}, fitted.layers
            self.given = None if asked["direction"] is None else Direction.load(fitted)
        layers = layers_at(model, self.options["site"], layers)
        self.layer = layers[len(layers) // 2]
        pool = self.options["pool"] or ("last" if request.continuations else "mean")
        self.encoded: Encoded = encoded_as(model, self.prompts, self.options, pool)
        self.rows = np.flatnonzero(request.held)
        self.texts, self.groups = self.encoded.sequences.take(self.rows), request.groups[self.rows]
        self.generator = torch.Generator().manual_seed(asked["seed"])
        self.fingerprint = weights_fingerprint(model, self.options)
        self.separation: Estimate | None = None
        self.doubt: str | None = None
        self.shuffled: list[Tensor] = []
        self.direction: Direction = self._fitted() if request.data else self.given  # type: ignore[assignment]
        self.length = float(self.direction.vector.norm())

    def _fitted(self) -> Direction:
        """The direction, with its shuffled controls and its separation of held-out rows."""
        data, held = self.request.data, self.request.held
        concept = Concept.of(data, self.encoded, held)  # type: ignore[arg-type]
        states = states_of(self.model, self.encoded, self.prompts, self.options, [self.layer])[0]
        random = np.random.default_rng([self.asked["seed"], 1])
        # The last column is the positive class, or the number.
        targets = concept.targets(self.asked["controls"], random)[..., -1].numpy()
        centre = states[~held].mean(0)
        weights = torch.from_numpy(np.stack([self._contrast(column) for column in targets.T]))
        vector, *shuffled = weights.float() @ (states[~held] - centre) / len(targets)
        if not vector.norm() > 1e-5 * centre.norm():
            raise InputError(
                f"The labels' states do not differ at layer {self.layer}. Choose another --layer."
            )
        self.shuffled = [other for other in shuffled if other.any()]
        direction = self.given or Direction(
            model=self.model.name,
            fingerprint=self.fingerprint,
            site=self.options["site"],
            label=concept.data.label,
            layer=self.layer,
            vector=vector,
            centre=centre,
        )
        labels, along = concept.data.labels, (states[held] @ direction.vector).numpy()[:, None]
        classes = () if labels.numeric else ("other", labels.classes[-1])
        task = Task.whole(replace(labels, classes=classes, values=self._labels()), self.groups)
        self.separation = (auroc := task.auroc(along)) and auroc.proportion()
        if task.p_value(along) > 0.05:
            self.doubt = "the direction does not separate the labels of held-out rows"
        return direction

    def _labels(self) -> Array:
        """Of the judged rows: whether each is of the positive class, or its number."""
        labels = self.request.data.labels  # type: ignore[union-attr]
        values = labels.values[self.rows]
        return values if labels.numeric else (values == len(labels.classes) - 1).astype(np.int64)

    def _contrast(self, labels: Array) -> Array:
        """Weights whose mean product is a gap: between classes, or for one standard deviation."""
        numeric = self.request.data.labels.numeric  # type: ignore[union-attr]
        return (labels - labels.mean()) / ((labels.std() if numeric else labels.var()) or 1)

    def _edit(self, vector: Tensor, strength: float) -> list[Edit]:
        scaled = vector * (strength * self.length / vector.norm())
        return [Edit(self.layer, adding(scaled), self.options["site"])]

    def _random(self, count: int) -> list[Tensor]:
        return list(torch.randn(count, len(self.direction.vector), generator=self.generator))

    def _responses(self, vectors: list[Tensor], strengths: list[float]) -> tuple[str, Array]:
        """[vectors, strengths, rows]: changes from the unedited model."""
        model, texts, pair = self.model, self.texts, self.request.continuations
        marks = marked(texts)
        variants = [
            Variant(self._edit(v, strength), marks) for v in vectors for strength in strengths
        ]
        if function := self.asked["behaviour"]:
            table = records(self.asked.examples.table.columns, self.rows)
            name, found = (
                "the score",
                behaviour.custom(model, function, table, "all")(variants).values,
            )
        elif pair:
            options = pair.first, pair.second
            choose = behaviour.choice(model, self.prompts, self.rows, texts, options, onward=True)
            name, found = "the log-odds of toward against away", choose(variants).graded  # type: ignore[assignment]
        else:
            name = "the log-probability of positive texts against the others"
            scores = behaviour.words(model, texts, loss=True)(variants)
            found = np.stack([np.bincount(scores.rows, -v, len(texts)) for v in scores.values])
            found = (found - found.mean(1, keepdims=True)) * self._contrast(self._labels())
        return name, (found[1:] - found[0]).reshape(len(vectors), len(strengths), -1)

    def _mean(self, values: Array) -> Measure:
        return measures.mean(values, self.groups)

    def result(self) -> SteerResult:
        asked, sizes, vector = self.asked, self.request.strengths, self.direction.vector
        if not self.length:
            raise InputError("This direction has no length. Fit it again.")
        strengths, random = [-size for size in sizes[::-1]] + sizes, self._random(asked["controls"])
        edits = [self._edit(v, strength) for v in (vector, random[0]) for strength in strengths]
        costs = harm(self.model, self.ordinary, edits)
        harms = dict(zip(strengths, costs, strict=False))
        fluent = [
            size
            for size in sizes
            if all(
                not cost or cost.value <= asked["max_harm"] for cost in (harms[size], harms[-size])
            )
        ]
        tested = max(fluent, default=sizes[0])
        name, found = self._responses([vector, *random, *self.shuffled], strengths)
        effects = (found[:, strengths.index(tested)] - found[:, strengths.index(-tested)]) / 2
        # A control has no right way round, so each gets the one that helps it.
        signs = np.where(effects.mean(1) < 0, -1, 1)
        turned = np.where(signs[:, None, None] < 0, found[:, ::-1], found)
        kinds = {"random": slice(1, 1 + len(random))}
        kinds |= {"shuffled": slice(1 + len(random), None)} if self.shuffled else {}
        effect = self._mean(effects[0])
        rivals = (self._mean((effects * signs[:, None])[draws].mean(0)) for draws in kinds.values())
        control = max(rivals, key=lambda measure: measure.value)
        if not self.request.data:
            more = self._responses(self._random(_RIVALS), [-tested, tested])[1].mean(2)
            if effect.value <= (more[:, 1] - more[:, 0]).max() / 2:
                self.doubt = f"one of {_RIVALS} random directions does as much"
        doses = [
            Dose(
                strength=strength,
                response=self._mean(found[0, at]).estimate(),
                harm=harms[strength],
                random_harm=costs[len(strengths) + at],
                **{"shuffled": None}
                | {
                    k: self._mean(turned[draws, at].mean(0)).estimate()
                    for k, draws in kinds.items()
                },  # type: ignore[arg-type]
            )
            for at, strength in enumerate(strengths)
        ]
        zero = Estimate(value=0, low=0, high=0)
        doses.insert(len(sizes), Dose(**{k: v and zero for k, v in doses[0]} | {"strength": 0}))
        figures = effect.estimate(), control.estimate(), (effect - control).estimate()
        label = self.direction.label or "the direction"
        result = SteerResult(
            verdict=verdict(
                *figures,
                doubt=self.doubt,
                fluent=bool(fluent),
                strength=tested,
                margin=asked["margin"],
                model=self.model.name.strip("<>"),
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
            effect=figures[0],
            control_effect=figures[1],
            excess=figures[2],
            separation=self.separation,
            doses=doses,
            samples=self._samples(tested),
        )
        result._direction = self.direction
        return result

    def _samples(self, strength: float) -> list[Sample]:
        prompts, rows = self.prompts, self.rows[: self.asked["samples"]]
        if not (len(rows) and self.model.causal and hasattr(self.model.borrowed, "generate")):
            return []
        texts = self.encoded.sequences.take(rows)
        if own := self.asked["prompt"]:
            options: Any = self.options | {
                "text": None,
                "template": None,
                "chat": bool(prompts.chats),
            }
            prompts, rows = (
                examples_for("", own, options | {"system": None}).prompts,
                np.arange(len(own)),
            )  # type: ignore[assignment]
            texts = encoded_as(self.model, prompts, self.options, "last").sequences
        edits = (self._edit(self.direction.vector, sign * strength) for sign in (-1, 0, 1))
        written = [generated(self.model, texts, e, self.asked["sample_tokens"]) for e in edits]
        return [
            Sample(prompt=prompts.texts[row], away=away, plain=plain, toward=toward)
            for row, away, plain, toward in zip(rows, *written, strict=True)
        ]

    def _notes(self) -> list[str]:
        data, pair = self.request.data, self.request.continuations
        notes = [*(data or self.asked.examples.table).notes, *self.encoded.notes]
        if data and not (self.given or data.labels.numeric):
            notes.append(f"Positive strengths point to the class {data.labels.classes[-1]!r}.")
        if self.given:
            notes.append(
                "The direction was given, and may have been fitted on the rows judged here."
            )
        return notes + (pair.notes if pair else [])
