"""Choosing a layer and fitting its probe, on the rows that are not held out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data import splits
from stethos.errors import InputError
from stethos.methods.detector import Detector
from stethos.methods.devices import choose_device
from stethos.methods.probes.features import Features
from stethos.methods.probes.linear import LOGISTIC, Linear
from stethos.stats.measures import Array
from stethos.studies.monitor.reader import Measured, Reader
from stethos.studies.monitor.result import LayerChoice
from stethos.studies.monitor.spec import Reading
from stethos.workflows.labelled import Labelled
from stethos.workflows.reading import read
from stethos.workflows.search import Layer, search
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task
from stethos.workflows.units import Units

_MOST_TOKENS_TO_FIT = 20_000


@dataclass(frozen=True)
class Learned:
    layer: int
    layers: list[LayerChoice]
    detector: Detector
    held: Measured
    rehearsed: Array  # each fitted row's score, from a probe fitted without its fold
    shuffled: Array  # each held-out row's score, from a probe fitted to shuffled labels
    notes: list[str]


def learn(
    model: Any,
    data: Labelled,
    held: Array,
    task: Task,
    reading: Reading,
    options: Any,
    vector: Tensor | None,
    seed: int,
) -> Learned:
    """`task` is of the rows that are not held. With a `vector`, only its sign is learned."""
    activations = read(model, data.examples, options)
    fitted_rows, device = np.flatnonzero(~held), choose_device(options["device"])
    units = Units(data.take(fitted_rows), activations, fitted_rows, None, device)
    layers: list[LayerChoice] = []

    def visit(layer: Layer) -> None:
        auroc = task.auroc(layer.outcome.scores)
        layers.append(LayerChoice(layer=layer.number, auroc=auroc.proportion() if auroc else None))

    found = search(Sweep(LOGISTIC, task, seed), units, visit)
    layer, notes = found.best.layer, list(activations.origin.notes)  # type: ignore[union-attr]
    states, owners = activations.layer(layer), np.arange(len(data))
    if reading.window:  # the layer was chosen on each reply's mean, and the probe reads its tokens
        reader = Reader(model, reading, layer, options["cache"])
        encoded = reader.encode(data.examples)
        states = torch.cat(list(reader.states(encoded, data.examples.table.where)))
        owners = encoded.reads.rows
    random, lengths = np.random.default_rng(seed), np.bincount(owners)
    inside = np.flatnonzero(~held[owners])
    sample = np.sort(random.permutation(inside)[:_MOST_TOKENS_TO_FIT]) if reading.window else inside
    features, rows = Features(states[sample].to(device)), fitted_rows.searchsorted(owners[sample])
    if not features.varies:
        raise InputError(f"Every token has the same state at layer {layer}. Check --layers.")
    sweep = Sweep(LOGISTIC, task.take(rows), seed)
    penalty = sweep.outcome(features).penalty if reading.window else found.penalties[found.best]

    # A probe for each fold, then one on all the rows, then the control.
    train = sweep.task.folds != np.arange(task.fold_count + 1)[:, None]
    control = task.relabelled(splits.permuted(task.labels.values, task.groups, random)).take(rows)
    probes: list[Linear] = [
        sweep.fit(features, train, penalty),  # type: ignore[list-item]
        sweep.fit(features, train[-1:], penalty, control),  # type: ignore[list-item]
    ]
    weights = torch.cat([probe.weights[:, 0] for probe in probes])
    negative = torch.from_numpy(sweep.task.labels.values == 0).to(device)
    if vector is not None:
        along = features.project(vector[None].to(device), features.mean)[:, 0]
        if flipped := bool(along[negative].mean() > along[~negative].mean()):
            notes.append("The direction points to the negatives, so its opposite is used.")
        weights[:-1] = vector.to(device) / along.std().clamp(min=1e-30) * (-1 if flipped else 1)

    def measured(weights: Tensor, among: Array) -> tuple[Detector, Measured]:
        detector = Detector.of(features, weights, negative).to("cpu")
        values = detector(states[among[owners]]).numpy()
        return detector, Measured.of(values, lengths[among], reading.window)

    rehearsed = np.empty(len(task))
    for fold in range(task.fold_count):
        among = np.isin(np.arange(len(data)), fitted_rows[task.folds == fold])
        rehearsed[task.folds == fold] = measured(weights[fold], among)[1].scores
    detector, outcome = measured(weights[-2], held)
    shuffled = measured(weights[-1], held)[1].scores
    return Learned(layer, layers, detector, outcome, rehearsed, shuffled, notes)


def binary(data: Labelled) -> Labelled:
    """The positive class against all others."""
    labels, last = data.labels, len(data.labels.classes) - 1
    values = (labels.values == last).astype(np.int64)
    return replace(data, labels=replace(labels, classes=labels.classes[-2:], values=values))
