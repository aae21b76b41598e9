"""Read the model, search its layers, and set the outcome beside all that could refute it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stethos.data import splits
from stethos.errors import InputError
from stethos.methods.balancing import state_statistics
from stethos.methods.devices import choose_device
from stethos.methods.probes import linear, neural
from stethos.methods.probes.contract import Fitted
from stethos.methods.probes.features import Features
from stethos.reports.result import Provenance
from stethos.stats.measures import Array
from stethos.store.activations import Activations
from stethos.store.directions import Direction
from stethos.studies.probe import curves, transfer
from stethos.studies.probe.examples import Viewer, mistakes
from stethos.studies.probe.request import Request, TestSet
from stethos.studies.probe.result import (
    Baseline,
    ControlledScores,
    LayerScores,
    ProbeResult,
    Transfer,
)
from stethos.studies.probe.scores import controlled_scores, scores_of
from stethos.studies.probe.verdict import verdict
from stethos.workflows.balancing import balance, logit_statistics
from stethos.workflows.baselines import baseline_scores, lengths
from stethos.workflows.labelled import Labelled
from stethos.workflows.reading import encode_prompts, name_of, open_model, provenance_of, read
from stethos.workflows.search import Layer, Search, search
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task
from stethos.workflows.units import Site, Units

PROBES = {
    "logistic": linear.LOGISTIC,
    "ridge": linear.RIDGE,
    "mean-difference": linear.MEAN_DIFFERENCE,
    "mlp": neural.MLP,
    "attention": neural.ATTENTION,
}


def run(request: Request) -> ProbeResult:
    return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.options = request, request.options
        self.model = open_model(request.model, request.data.examples, self.options)
        self.units = self._units(self.model, request.data)
        self.data = self.units.data
        self.random = np.random.default_rng(request.seed)
        self.task = Task.dealt(self.data.labels, self.data.groups, self.random)
        self.control_name, self.control = self._control()
        probe = PROBES[request.method]
        probe = replace(probe, penalties=(request.penalty,)) if request.penalty else probe
        self.sweep = Sweep(probe, self.task, request.seed, self.control)
        self.order = splits.shares(self.task.groups, self.random)
        self.viewer = Viewer(self.data, self.task, self.random)
        written = [request.domains[row] for row in self.data.rows] if request.domains else []
        self.domain_names, self.domains = list(dict.fromkeys(written)), splits.numbered(written)
        self.layers = {
            n: LayerScores(layer=n, defined=False) for n in self.units.activations.layers
        }
        self.embeddings: Array | None = None  # layer 0's held-out scores
        self.domain_errors: dict[Site, Array] = {}

    def _units(self, model: Any, data: Labelled, layers: list[int] | None = None) -> Units:
        activations = read(model, data.examples, self.options, layers)
        by_token = self.request.method == "attention"
        return Units.of(data, activations, choose_device(self.options["device"]), by_token=by_token)

    def _control(self) -> tuple[str, Task]:
        values, groups = self.task.labels.values, self.task.groups
        if self.data.words is not None:
            types = splits.numbered(self.data.forms())
            labels = splits.by_type(values, types, self.random)
            return "a random label for each word type", self.task.relabelled(labels)
        labels = splits.permuted(values, groups, self.random)
        kept = ", with their groups kept" if groups.max() + 1 < len(groups) else ""
        return f"shuffled labels{kept}", self.task.relabelled(labels)

    def _visit(self, layer: Layer) -> None:
        task, outcome, origin = self.task, layer.outcome, self.units.activations.origin
        fields = controlled_scores(task, self.control, outcome)
        if self.request.description_length:
            fields["compression"] = curves.compression(
                self.sweep, layer.features, outcome.penalty, self.order
            )
        if origin and origin.heads:
            fits = {site: task.fit(found.scores) for site, found in layer.sites.items()}
            each = (fits.get(site) for site in self.units.sites(layer.number))
            fields["heads"] = [fit.value if fit else None for fit in each]
        self.layers[layer.number] = LayerScores(layer=layer.number, **fields)
        self.viewer.add(layer.number, outcome.scores, layer.features)
        if layer.number == 0 and origin and origin.tokens is not None:
            self.embeddings = outcome.scores
        if self.domain_names:
            for site, found in layer.sites.items():
                self.domain_errors[site] = np.bincount(self.domains, task.errors(found.scores))

    def result(self) -> ProbeResult:
        found = search(self.sweep, self.units, self._visit)
        task, best, held_out = self.task, found.best, found.outcome.scores
        scores = ControlledScores(**controlled_scores(task, self.control, found.outcome))
        baselines, p_value = self._baselines(held_out), task.p_value(held_out)
        features, penalty = self.units.features(best), found.penalties[best]
        provenance = self._provenance()
        final = self.sweep.fit(features, np.ones((1, len(task)), dtype=bool), penalty)
        balances = [
            balance(name, self.sweep, features, self._statistics(name, features))
            for name in self.request.balance
        ]
        elsewhere = self._elsewhere(found, features, final)
        origin = self.units.activations.origin
        result = ProbeResult(
            **dict(scores),
            **elsewhere,
            verdict=verdict(
                scores,
                p_value,
                baselines,
                balances,
                [*elsewhere.get("transfer", []), *elsewhere.get("domains", [])],
                model=name_of(self.units.activations),
                label=self.data.label,
                place=f"layer {best.layer}" + ("" if best.head is None else f", head {best.head}"),
                unit=self.units.kind,
            ),
            notes=self._notes(scores, baselines, elsewhere.get("transfer", [])),
            provenance=provenance,
            label=self.data.label,
            classes=dict(zip(task.labels.classes, task.class_sizes(), strict=True)),
            rows=len(task),
            groups=int(task.groups.max()) + 1,
            unit=self.units.kind,
            best_layer=best.layer,
            best_head=best.head,
            penalty=penalty,
            p_value=p_value,
            control=self.control_name,
            layers=list(self.layers.values()),
            baselines=baselines,
            learning_curve=curves.learning_curve(self.sweep, features, penalty, self.order),
            balances=balances,
            mistakes=mistakes(self.data, task, held_out),
            view=self.viewer.view(),
        )
        if not isinstance(final, linear.Linear) or task.classes > 2 or best.head is not None:
            return result
        direction = Direction(
            model=origin.model if origin else provenance.model,
            fingerprint=provenance.fingerprint,
            site=origin.settings["site"] if origin else "block",
            label=self.data.label,
            layer=best.layer,
            vector=linear.class_gap(final, features, torch.tensor(task.labels.values)),
            centre=features.mean,
        )
        return result.with_files({Direction.FILE: direction.to_bytes()})

    def _baselines(self, held_out: Array) -> list[Baseline]:
        task, rivals = self.task, dict(baseline_scores(self.units, self.task))
        if self.embeddings is not None:
            rivals["layer 0"] = self.embeddings
        if self.request.random_weights:
            from stethos.engine.loading import untrained

            units = self._units(untrained(self.model, self.request.seed), self.request.data)
            found = search(replace(self.sweep, control=None), units, description="Random weights")
            rivals["random weights"] = found.outcome.scores
        mine, baselines = task.strength(held_out) or task.fit(held_out), []
        for name, scores in rivals.items():
            margin = (mine - (task.strength(scores) or task.fit(scores))).estimate()  # type: ignore[operator]
            fields = scores_of(task, scores)
            baselines.append(Baseline(name=name, margin=margin, beaten=margin.low > 0, **fields))
        return baselines

    def _statistics(self, name: str, features: Features) -> torch.Tensor:
        """What the classes are matched on, for each unit."""
        if (values := self.request.balance[name]) is not None:
            return torch.from_numpy(values[self.data.rows])
        if name == "length":
            return lengths(self.data.forms()).log1p()
        if name == "activations":
            return state_statistics(features.states)
        origin = self.units.activations.origin
        if not (hasattr(self.model, "tokenizer") and origin and origin.positions is not None):
            raise InputError("--balance logits needs a language model, given by name or loaded.")
        texts = encode_prompts(self.model, self.data.examples, self.options).sequences
        reads = (texts.starts[origin.rows] + origin.positions)[self.units.states]
        return logit_statistics(self.model, texts, reads)

    def _elsewhere(self, found: Search, features: Features, final: Fitted) -> dict[str, Any]:
        """The fields on transfer."""
        fields: dict[str, Any] = {}
        sweep, penalty = self.sweep, found.penalties[found.best]
        if tests := [self._test_set(test, found.best, features) for test in self.request.tests]:
            fields["transfer"] = [transfer.on_test_set(sweep, final, self.data, *t) for t in tests]
            if self.request.matrix:
                sets = [(self.data, features), *tests]
                fields["transfer_matrix"] = transfer.matrix_of_sets(
                    sweep, sets, penalty, self.random
                )
        if names := self.domain_names:

            def best_without(domain: int) -> tuple[Features, float]:
                errors = {s: e.sum() - e[domain] for s, e in self.domain_errors.items()}
                site = min(errors, key=errors.__getitem__)
                same = site == found.best
                return features if same else self.units.features(site), found.penalties[site]

            fields["domains"] = transfer.leaving_out(sweep, names, self.domains, best_without)
            fields["transfer_matrix"] = transfer.matrix(
                sweep, names, self.domains, features, penalty
            )
        return fields

    def _test_set(self, test: TestSet, site: Site, trained: Features) -> tuple[Labelled, Features]:
        source = test.data.examples.table.source
        units = self._units(test.activations or self.model, test.data, [site.layer])
        features = units.features(site)
        if features.states.shape[1] != trained.states.shape[1] or not (
            self.units.activations.is_like(units.activations)
        ):
            raise InputError(
                f"The activations of {source} are from another model, site or pooling than the "
                "probe's. Capture both in the same way."
            )
        notes = units.activations.origin.notes if units.activations.origin else []
        self.data = replace(self.data, notes=(*self.data.notes, *test.data.notes, *notes))
        return units.data, features

    def _provenance(self) -> Provenance:
        request, origin = self.request, self.units.activations.origin
        settings = request.settings
        if origin and not isinstance(self.model, Activations):
            settings = settings | {"pool": origin.settings["pool"]}
        return provenance_of(self.model, request.source, self.data.examples, self.options, settings)

    def _notes(
        self, scores: ControlledScores, baselines: list[Baseline], tests: list[Transfer]
    ) -> list[str]:
        origin = self.units.activations.origin
        notes = [*self.data.notes, *(origin.notes if origin else [])]
        if undefined := [str(n) for n, layer in self.layers.items() if not layer.defined]:
            notes.append(
                f"Layers that are undefined, because every row has the same state there: "
                f"{', '.join(undefined)}."
            )
        aurocs = [found.auroc for found in (scores, *self.layers.values()) if found.auroc]
        if aurocs and (aurocs[0].high < 0.5 or 3 * sum(a.high < 0.5 for a in aurocs) > len(aurocs)):
            notes.append(
                "Held-out scores fall below chance. That happens when near-copies with opposite "
                "labels lie on both sides of a split: name what they share with --group."
            )
        if below := [b.name for b in baselines if b.auroc and b.auroc.high < 0.5]:
            notes.append(
                f"Baselines below chance: {', '.join(below)}. Where a word is true as often as "
                "false, its training rows lean one way just when its held-out rows lean the other."
            )
        return notes + [
            f"On {test.name} the probe ranks rows well, but its threshold does not carry over."
            for test in tests
            if test.auroc and test.accuracy and test.auroc.low - test.accuracy.high > 0.2
        ]
