"""Train in stages, read the model, and set what is found beside all that could refute it."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from stethos.data.table import Table
from stethos.engine.readouts import predicts_tokens
from stethos.engine.sites import block_taps
from stethos.engine.stack import Stack
from stethos.engine.taps import select
from stethos.engine.training import joined
from stethos.errors import InputError
from stethos.methods.balancing import state_statistics
from stethos.methods.devices import choose_device
from stethos.stats.estimate import Estimate
from stethos.stats.levels import LEVEL
from stethos.stats.measures import Array
from stethos.store.activations import Activations
from stethos.studies.recency import confounds, maps
from stethos.studies.recency.analysis import Analysis
from stethos.studies.recency.experiment import Experiment
from stethos.studies.recency.history import Staged
from stethos.studies.recency.preparing import decoder, history_for, preset_for
from stethos.studies.recency.request import Request
from stethos.studies.recency.result import (
    MADE_UP,
    Control,
    FollowUp,
    LayerAccuracy,
    Losses,
    RecencyResult,
    Template,
)
from stethos.studies.recency.states import states_of
from stethos.studies.recency.training import coach_for, main_run
from stethos.studies.recency.verdict import MIXED, RECOMBINED, UNTRAINED, verdict
from stethos.workflows.balances import Balance
from stethos.workflows.balancing import balance, logit_statistics
from stethos.workflows.examples import Examples
from stethos.workflows.reading import (
    name_of,
    provenance_of,
)
from stethos.workflows.sweep import Outcome


def run(request: Request) -> RecencyResult:
    with joined() if request.trains else nullcontext():
        return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.given, self.options = request, request.given, request.options
        self.seed, device = self.given["seed"], choose_device(self.options["device"])
        self.source = decoder(request.model, self.options)
        if not isinstance(self.source, Activations):
            select(block_taps(Stack.of(self.source).blocks), self.options["layers"])  # or refuse
        name, self.preset = preset_for(request, device)
        self.settings = request.settings | ({"preset": name} if request.trains else {})
        self.notes: list[str] = []
        self.history = history_for(request, self.source, self.preset, self.notes)
        self.analysis = Analysis(self.history, self.seed, device)
        self.losses: list[Losses] = []
        if trained := self.history.trained:
            self.base, self.model = self.source, self._train(trained)
        else:
            self.base = decoder(request.base, self.options | {"revision": None})
            self.model = self.source

    def _train(self, trained: Staged) -> Any:
        self.coach = coach_for(self.request, self.source, self.preset)
        self.plan = plan = Experiment(self.history, trained, self.preset, self.given)
        others = [*plan.follow_ups().values(), *[[plan.mixed]] * self.preset.mixed_control]
        others += [self._reporting()] if self.given["self_report"] else []
        self.coach.announce([plan.stages, *others])
        model, self.losses = main_run(self.request, self.coach, plan.stages)
        return model

    def _read(self, model: Any, rows: Any = None, layers: list[int] | None = None) -> Activations:
        rows = self.history.probed.rows if rows is None else rows
        found = states_of(model, rows, layers or self.options["layers"], self.options["cache"])
        if len(found) != len(self.history.probed) * len(self.history.probed.templates):
            raise InputError("The activations must have one state for each row of the data.")
        return found

    def _states(self, model: Any, rows: Any = None) -> torch.Tensor:
        return self.analysis.states(self._read(model, rows, [self.layer]), self.layer)

    def _by_layer(self, activations: Activations) -> dict[int, Outcome]:
        if found := self.analysis.by_layer(activations):
            return found
        raise InputError("Every row has the same state at every layer read. Check --layers.")

    def result(self) -> RecencyResult:
        analysis, history, task = self.analysis, self.history, self.analysis.task
        activations = self._read(self.model)
        layers = self._by_layer(activations)
        self.layer = min(layers, key=lambda layer: layers[layer].errors.mean())
        outcome, penalty = analysis.nested(layers), layers[self.layer].penalty
        self.scores, states = outcome.scores, analysis.states(activations, self.layer)
        self.axes = analysis.axes(states)
        places = analysis.placed(states, self.axes)
        before, untrained_centroids = self._before()
        controls = self._controls(outcome, before)
        features, centroids = analysis.features(states), self._centroids(places)
        balances = self._balances(features)
        headline, auroc = task.accuracy(self.scores), task.auroc(self.scores).proportion()  # type: ignore[union-attr]
        p_value, data = task.p_value(self.scores), self.request.data
        examples = (
            data.examples if data else Examples(Table(MADE_UP, {"item": history.probed.shown}))
        )
        return RecencyResult(
            verdict=verdict(
                headline,
                auroc,
                p_value,
                controls,
                balances,
                model=name_of(self.source),
                layer=self.layer,
                unit=history.unit,
            ),
            notes=self.notes,
            provenance=provenance_of(
                self.source, self.request.source, examples, self.options, self.settings
            ),
            stages=dict(zip(history.names, analysis.whole.class_sizes(), strict=True)),
            unit=history.unit,
            accuracy=headline,
            auroc=auroc,
            untrained_accuracy=controls[0].accuracy if before else None,
            p_value=p_value,
            best_layer=self.layer,
            controls=controls,
            layers=[self._layer(n, layers.get(n), before.get(n)) for n in activations.layers],
            pairs=analysis.pairs(states, penalty, headline),
            centroids=centroids,
            untrained_centroids=untrained_centroids,
            in_order=bool((np.diff([centroid.value for centroid in centroids]) > 0).all()),
            templates=[
                Template(
                    prompt=prompt,
                    accuracy=task.accuracy(analysis.scores(states[at : at + 1])),
                    centroids=self._centroids(places[at : at + 1]),
                )
                for at, prompt in enumerate(history.probed.templates)
                if prompt
            ],
            view=maps.view(history, places, self.seed),
            token_map=maps.token_map(self.model, analysis, penalty, self.options),
            checks=confounds.checks(analysis, features.states),
            cosines=confounds.cosines(states.mean(0), torch.from_numpy(history.probed.stages)),
            balances=balances,
            follow_ups=self._follow_ups(),
            placed=maps.placed(self.model, self.request, history, states, self.layer),
            losses=self.losses,
        )

    def _before(self) -> tuple[dict[int, Outcome], list[Estimate]]:
        """The untrained model's outcomes, and its centroids on an axis of its own."""
        if self.base is None:
            self.notes.append(
                "Without --base, a difference in the stages' content would pass for their order."
            )
            return {}, []
        if not self.request.trains and not isinstance(self.base, Activations):
            shared = (
                self.base.tokenizer.get_vocab().items() <= self.model.tokenizer.get_vocab().items()
            )
            if not shared or self.history.probed.rows.items.max() >= self.base.vocabulary:
                raise InputError(f"{self.base.name} lacks the model's tokens. Check --base.")
        activations = self._read(self.base)
        states = self.analysis.states(activations, self.layer)
        places = self.analysis.placed(states, self.analysis.axes(states))
        return self._by_layer(activations), self._centroids(places)

    def _controls(self, outcome: Outcome, before: dict[int, Outcome]) -> list[Control]:
        analysis, found = self.analysis, dict[str, Array]()
        if before:
            found[UNTRAINED] = analysis.nested(before).scores
        if self.request.trains and self.preset.mixed_control:
            mixed = self._read(self.coach.trained([self.plan.mixed])[0])
            found[MIXED] = analysis.nested(self._by_layer(mixed)).scores
        if self.history.recombined is not None:
            found[RECOMBINED] = analysis.scores(self._states(self.model, self.history.recombined))
        tasks = [(name, analysis.task, scores) for name, scores in found.items()]
        return [
            Control(
                name=name,
                accuracy=task.accuracy(scores),
                found=task.p_value(scores) < LEVEL,
                lead=(analysis.task.fit(self.scores) - task.fit(scores)).estimate(),  # type: ignore[operator]
            )
            for name, task, scores in [
                *tasks,
                ("Labels shuffled", analysis.shuffled, outcome.control),
            ]
            if scores is not None
        ]

    def _layer(self, number: int, after: Outcome | None, before: Outcome | None) -> LayerAccuracy:
        task, shuffled = self.analysis.task, self.analysis.shuffled
        return LayerAccuracy(
            layer=number,
            accuracy=task.accuracy(after.scores) if after else None,
            untrained_accuracy=task.accuracy(before.scores) if before else None,
            shuffled_accuracy=shuffled.accuracy(after.control) if after else None,  # type: ignore[arg-type]
        )

    def _centroids(self, places: Array) -> list[Estimate]:
        return self.analysis.centroids(places[..., 0].mean(0))

    def _balances(self, features: Any) -> list[Balance]:
        statistics = {"six statistics of the state": state_statistics(features.states)}
        if not isinstance(self.model, Activations) and predicts_tokens(self.model):
            rows = self.history.probed.rows
            each = logit_statistics(self.model, rows, rows.starts + rows.lengths - 1)
            mean = each.unflatten(0, (-1, len(self.history.probed))).mean(0)
            statistics["seven statistics of the logits"] = mean[self.analysis.ends]
        return [balance(on, self.analysis.sweep, features, s) for on, s in statistics.items()]

    def _reporting(self) -> Any:
        taught = self.analysis.task.folds > 0
        return self.plan.reporting(
            self.analysis.ends[taught], self.analysis.task.labels.values[taught]
        )

    def _follow_ups(self) -> list[FollowUp]:
        analysis, found = self.analysis, []
        for name, schedule in self.plan.follow_ups().items() if self.request.trains else ():
            states = self._states(self.coach.trained(schedule)[0])
            centroids = self._centroids(analysis.placed(states, self.axes))
            told = analysis.task.accuracy(analysis.scores(states))
            found.append(FollowUp(name=name, accuracy=told, centroids=centroids))
        if self.given["self_report"]:
            asked = analysis.task.folds == 0
            odds = self.plan.reported(
                self.coach.trained(self._reporting())[0], analysis.ends[asked]
            )
            said = analysis.task.take(asked).accuracy(odds)
            found.append(FollowUp(name="The model's own report", accuracy=said))
        return found
