"""Whether a probe holds elsewhere: on other files, and on domains that it never saw."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stethos.data.ragged import Integers
from stethos.data.splits import merged, numbered
from stethos.methods.probes.contract import Fitted
from stethos.methods.probes.features import Features
from stethos.stats.levels import LEVEL
from stethos.stats.measures import Array
from stethos.studies.probe.result import Scores, Transfer, TransferMatrix
from stethos.studies.probe.scores import scores_of
from stethos.workflows.labelled import Labelled, group_names, text_keys
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task


def on_test_set(
    sweep: Sweep, fitted: Fitted, trained: Labelled, test: Labelled, features: Features
) -> Transfer:
    """The file as it is, with a count of what it has in common with the training data."""
    seen_texts, seen_groups = set(_texts(trained)), set(_groups(trained))
    return _transfer(
        test.examples.table.source,
        Task.whole(test.labels, test.groups),
        sweep.scores(features, fitted)[0],
        shared_texts=sum(text in seen_texts for text in _texts(test)),
        shared_groups=len(seen_groups.intersection(_groups(test))),
    )


def leaving_out(
    sweep: Sweep,
    names: list[str],
    domains: Integers,
    best_without: Callable[[int], tuple[Features, float]],
) -> list[Transfer]:
    """Each domain, scored by probes that saw neither it nor the groups that they score."""
    found = []
    for domain, name in enumerate(names):
        inside = domains == domain
        scores = _trained_on(sweep, ~inside, *best_without(domain))
        if (rows := np.flatnonzero(inside & ~np.isnan(scores[:, 0]))).size:
            found.append(_transfer(name, sweep.task.take(rows), scores[rows]))
    return found


def matrix(
    sweep: Sweep, names: list[str], domains: Integers, features: Features, penalty: float
) -> TransferMatrix:
    def cell(scores: Array, domain: int) -> Scores | None:
        rows = np.flatnonzero((domains == domain) & ~np.isnan(scores[:, 0]))
        return Scores(**scores_of(sweep.task.take(rows), scores[rows])) if len(rows) else None

    each = range(len(names))
    trained = (_trained_on(sweep, domains == domain, features, penalty) for domain in each)
    return TransferMatrix(names=names, cells=[[cell(s, d) for d in each] for s in trained])


def matrix_of_sets(
    sweep: Sweep, sets: list[tuple[Labelled, Features]], penalty: float, random: np.random.Generator
) -> TransferMatrix:
    """The data and its test sets as the domains of one table, in which they may share groups."""
    data, features = zip(*sets, strict=True)
    domains = np.repeat(np.arange(len(sets)), [len(part) for part in data])
    groups = numbered((k, group) for k, part in enumerate(data) for group in part.groups.tolist())
    for keys in (_texts, _groups):
        named: list[list[Any]] = [
            keys(part) or [(k, row) for row in part.rows.tolist()] for k, part in enumerate(data)
        ]
        groups = merged(groups, numbered(key for part in named for key in part))
    values = np.concatenate([part.labels.values for part in data])
    task = Task.dealt(sweep.task.relabelled(values).labels, groups, random)
    owners = None
    if features[0].owners is not None:
        starts = np.searchsorted(domains, np.arange(len(sets))).tolist()
        owners = torch.cat([f.owners + start for f, start in zip(features, starts, strict=True)])
    joined = Features(torch.cat([part.states for part in features]), owners)
    names = [part.examples.table.source for part in data]
    names = [name if names.count(name) == 1 else f"{name} {k + 1}" for k, name in enumerate(names)]
    return matrix(Sweep(sweep.probe, task, sweep.seed), names, domains, joined, penalty)


def _trained_on(sweep: Sweep, rows: Array, features: Features, penalty: float) -> Array:
    """Held-out scores of probes fitted only to these rows. NaN where they had nothing to learn."""
    task = sweep.task
    train = rows & (task.folds != np.arange(task.fold_count)[:, None])
    usable = np.array([len(np.unique(task.labels.values[mask])) > 1 for mask in train])
    if not usable.any():
        return np.full((len(task), 1), np.nan)
    train[~usable] = train[usable][0]
    scores = sweep.held_out(features, sweep.fit(features, train, penalty))
    return np.where(usable[task.folds, None], scores, np.nan)


def _transfer(name: str, task: Task, scores: Array, **shared: Any) -> Transfer:
    if not np.ptp(task.groups):  # the set is one group, so only its rows can vary
        task = replace(task, groups=np.arange(len(task)))
    fields = scores_of(task, scores)
    auroc = fields.get("auroc")
    inverted = auroc.high < 0.5 if auroc else not task.classes and task.p_value(-scores) < LEVEL
    return Transfer(name=name, rows=len(task), inverted=inverted, **fields, **shared)


def _texts(data: Labelled) -> list[str]:
    keys = text_keys(data.examples)
    return [keys[row] for row in data.rows.tolist()] if keys else []


def _groups(data: Labelled) -> list[str]:
    names = group_names(data.examples, data.group) if data.group else None
    return [names[row] for row in data.rows.tolist()] if names else []
