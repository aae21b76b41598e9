"""Put the clean text's states into the corrupt text's pass, one layer and position at a time."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stethos.data.prompts import Prompts
from stethos.data.ragged import Ragged
from stethos.engine.edits import Edit, Variant
from stethos.engine.encoding import Encoded
from stethos.errors import InputError
from stethos.reports.result import Verdict
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure
from stethos.stats.significance import lower_bound
from stethos.store.states import States
from stethos.studies.patch.alignment import Alignment
from stethos.studies.patch.request import Request
from stethos.studies.patch.result import Cell, PatchResult
from stethos.workflows.behaviour import Behaviour, choice
from stethos.workflows.concept import layers_at, states_of
from stethos.workflows.reading import encoded_as, name_of, open_model, weights_fingerprint

_MOST = 0.5  # of the gap, that a place must restore to be where the difference is carried
_FEWEST_GROUPS = 5
Place = tuple[int, str]  # a layer and a position


def run(request: Request) -> PatchResult:
    return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.asked, self.options = request, request.asked, request.asked.options
        self.model = model = open_model(self.asked["model"], self.asked.examples, self.options)
        if not model.causal:
            raise InputError(f"{model.name} does not continue text. Use a decoder.")
        self.layers = layers_at(model, self.options["site"], self.options["layers"])
        self.clean, self.corrupt = (
            encoded_as(model, prompts, self.options, "last")
            for prompts in (request.clean, request.corrupt)
        )
        self.aligned = Alignment.of(
            self.clean.sequences, self.corrupt.sequences, request.clean.where
        )
        if not len(self.aligned.rows):
            raise InputError(
                "Only first tokens differ, and those are never edited. Use --start-token."
            )
        by_token = (self.asked["by"] or ("token" if self.aligned.is_regular else "part")) == "token"
        columns = self.aligned.by_token(model.tokenizer) if by_token else self.aligned.by_part()
        self.marks = {name: self.aligned.marks(chosen) for name, chosen in columns.items()}
        self.behaviour = self._choice(self.corrupt.sequences, request.corrupt)

    def _choice(self, texts: Ragged, prompts: Prompts) -> Behaviour:
        pair, rows = self.request.continuations, np.arange(len(texts))
        return choice(self.model, prompts, rows, texts, (pair.first, pair.second))

    def _states(self, encoded: Encoded, layers: list[int]) -> States:
        matched = replace(encoded, reads=self.aligned.reads(encoded.sequences))
        return states_of(self.model, matched, self.request.clean, self.options, layers)

    def _odds(self, patches: list[tuple[Place, Tensor]]) -> Array:
        """The corrupt texts' log-odds: as they are, and with each table of states put in."""
        variants = [
            Variant([Edit(layer, table, self.options["site"])], self.marks[position])
            for (layer, position), table in patches
        ]
        return self.behaviour(variants).graded

    def _mean(self, values: Array) -> Measure:
        return measures.mean(values, self.request.groups)

    def _controls(self, places: list[Place], sources: dict[int, Tensor]) -> dict[Place, Array]:
        layers, draws = sorted({layer for layer, _ in places}), self.asked["controls"]
        own, generator = self._states(self.corrupt, layers), torch.Generator()
        generator.manual_seed(self.asked["seed"])
        moved = {}
        for index, layer in enumerate(layers):
            steps = torch.randn(draws, *own[index].shape, generator=generator)
            distance = (sources[layer] - own[index]).norm(dim=1, keepdim=True)
            moved[layer] = own[index] + torch.nn.functional.normalize(steps, dim=2) * distance
        odds = self._odds([(place, table) for place in places for table in moved[place[0]]])
        gains = (odds[1:] - odds[0]).reshape(len(places), draws, -1).mean(1)
        return dict(zip(places, gains, strict=True))

    def result(self) -> PatchResult:
        states = self._states(self.clean, self.layers)
        sources = {layer: states[index] for index, layer in enumerate(self.layers)}
        places = [(layer, position) for layer in self.layers for position in self.marks]
        odds = self._odds([(place, sources[place[0]]) for place in places])
        clean = self._choice(self.clean.sequences, self.request.clean)([]).graded[0]
        gap = self._mean(clean - odds[0])
        restored: dict[Place, Measure] = {}
        controls: dict[Place, Measure] = {}
        if gap.value > 1e-4:
            gains = zip(places, odds[1:] - odds[0], strict=True)
            restored = {place: _share(self._mean(gain), gap) for place, gain in gains}
            found = self._controls(self._best(restored), sources)
            controls = {place: _share(self._mean(gain), gap) for place, gain in found.items()}
        last = list(self.marks)[-1]
        reached = (n for (n, at), share in restored.items() if at == last and share.value >= _MOST)
        handover = next(reached, None) if self.options["site"] == "block" else None

        def shown(found: dict[Place, Measure], place: Place) -> Estimate | None:
            return found[place].estimate() if place in found else None

        notes = [
            *self.asked.examples.table.notes,
            *self.clean.notes,
            *self.request.continuations.notes,
        ]
        if uneven := int((self.clean.sequences.lengths != self.corrupt.sequences.lengths).sum()):
            notes.append(f"Pairs of unequal length, which are matched from the end: {uneven:,}.")
        return PatchResult(
            verdict=self._verdict(gap, restored, controls, handover),
            notes=notes,
            provenance=self.asked.provenance(
                self.model.name, weights_fingerprint(self.model, self.options)
            ),
            rows=len(clean),
            clean=self._mean(clean).estimate(),
            corrupt=self._mean(odds[0]).estimate(),
            gap=gap.estimate(),
            layers=self.layers,
            positions=list(self.marks),
            cells=[
                Cell(
                    layer=p[0],
                    position=p[1],
                    restored=shown(restored, p),
                    control=shown(controls, p),
                )
                for p in places
            ],
            handover=handover,
        )

    def _inner(self) -> list[int]:
        """Patching the embeddings, or the last block's output, restores all by construction."""
        if self.options["site"] != "block":
            return self.layers
        ends = 0, *layers_at(self.model, "block", [-1])
        return [layer for layer in self.layers if layer not in ends]

    def _best(self, restored: dict[Place, Measure]) -> list[Place]:
        layers = self._inner() or self.layers
        return [
            max(((n, at) for n in layers), key=lambda p: restored[p].value) for at in self.marks
        ]

    def _verdict(
        self,
        gap: Measure,
        restored: dict[Place, Measure],
        controls: dict[Place, Measure],
        handover: int | None,
    ) -> Verdict:
        model, layers, groups = name_of(self.model), self._inner(), len(gap.influence)
        if groups < _FEWEST_GROUPS:
            text = (
                f"The map describes these pairs alone. A finding needs {_FEWEST_GROUPS} "
                f"distinct ones, and there are {groups}."
            )
            return Verdict(code="inconclusive", text=text)
        if not restored or gap.estimate().low <= 0:
            text = (
                f"The clean texts do not clearly move {model} towards the correct continuation: "
                f"the gap in log-odds is {gap.estimate()}."
            )
            return Verdict(code="no_behaviour", text=text)
        if not layers:
            text = "The first and last layers restore all by construction. Add other --layers."
            return Verdict(code="inconclusive", text=text)
        tests = len(layers) * len(self.marks)
        carriers = [
            place
            for place, control in controls.items()
            if restored[place].value >= _MOST and lower_bound(restored[place] - control, tests) > 0
        ]
        if carriers:
            layer, position = place = max(carriers, key=lambda place: restored[place].value)
            text = (
                f"In {model}, the clean state of “{position}” at layer {layer} restores "
                f"{restored[place].estimate()} of the behaviour, and a random step "
                f"{controls[place].estimate()}."
            )
            if handover is not None:
                text += f" The last token alone restores half from layer {handover}."
            return Verdict(code="localised", text=text)
        top = max(share.estimate().high for place, share in restored.items() if place[0] in layers)
        if top < _MOST:
            text = f"No one place in {model} restores half of the behaviour: {top:.2f} at most."
            return Verdict(code="diffuse", text=text)
        text = "No place is clearly ahead of its control in restoring half of it. Add pairs."
        return Verdict(code="inconclusive", text=text)


def _share(part: Measure, whole: Measure) -> Measure:
    """A ratio of means, which a pair with a tiny gap cannot blow up."""
    ratio = part.value / whole.value
    return Measure(ratio, (part.influence - ratio * whole.influence) / whole.value)
