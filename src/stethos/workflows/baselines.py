"""Predictors that ignore what the model computed, scored on the same folds as the probe."""

from collections.abc import Iterator

import numpy as np
import torch

from stethos.data.ragged import Integers
from stethos.data.splits import numbered
from stethos.methods.probes.contract import Probe
from stethos.methods.probes.features import Features, SparseFeatures
from stethos.methods.probes.linear import fit_regression
from stethos.stats.measures import Array
from stethos.workflows.sweep import Sweep
from stethos.workflows.task import Task
from stethos.workflows.units import Units

# A word, a mark, or one character of a script that does not put spaces between words.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = rf"[^\W{_UNSPACED}]+|\S"
_MOST_TERMS = 50_000
_REGRESSION = Probe(fit_regression, (100, 10, 1, 0.1, 0.01))


def constant_name(task: Task) -> str:
    return "majority class" if task.classes else "mean label"


def baseline_scores(units: Units, task: Task) -> Iterator[tuple[str, Array]]:
    """Each baseline's name and held-out scores."""
    data = units.data
    yield constant_name(task), lookup(np.zeros(len(task), dtype=np.int64), task)
    if data.examples.prompts is None:
        return
    forms = data.forms()
    if data.words is not None:
        yield "word lookup", lookup(numbered(forms), task)
    else:
        # Where the units are a text's tokens, each text still counts once.
        _, firsts, texts = np.unique(data.rows, return_index=True, return_inverse=True)
        yield "bag of words", bag_of_words([forms[k] for k in firsts], task.take(firsts))[texts]
    yield "length", length(forms, task)
    if (tokens := units.last_tokens) is not None:
        yield "last token", lookup(numbered(tokens.tolist()), task)


def lookup(types: Integers, task: Task) -> Array:
    """What each type's labels were in the other folds, drawn a little toward everyone's."""
    values = task.labels.values
    wanted = np.eye(task.classes, dtype=np.float32)[values] if task.classes else values[:, None]
    means = np.empty(wanted.shape)
    for fold in range(task.fold_count):
        train, size = task.folds != fold, types.max() + 1
        sums = np.stack([np.bincount(types[train], column, size) for column in wanted[train].T], 1)
        counts = np.bincount(types[train], minlength=size)[:, None]
        means[~train] = ((sums + sums.sum(0) / train.sum()) / (counts + 1))[types[~train]]
    if not task.classes:
        return means
    logits = np.log(means.clip(1e-12))
    return np.diff(logits) if task.classes == 2 else logits


def lengths(texts: list[str]) -> torch.Tensor:
    """In characters and in words."""
    return torch.tensor([(len(text), len(text.split())) for text in texts], dtype=torch.float32)


def length(texts: list[str], task: Task) -> Array:
    counts = lengths(texts)
    logs = counts.log1p()
    return _best_of([Features(torch.cat([counts, logs, logs.square()], dim=1))], task)


def bag_of_words(texts: list[str], task: Task) -> Array:
    """The better of two: which words occur as written, and tf-idf of words and their pairs."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

    shared = {"token_pattern": _TOKEN, "min_df": 2, "max_features": _MOST_TERMS}
    vectorizers = (
        CountVectorizer(lowercase=False, binary=True, **shared),
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, **shared),
    )
    try:
        return _best_of([SparseFeatures.of(v.fit_transform(texts)) for v in vectorizers], task)
    except ValueError:  # no word occurs twice
        return _best_of([], task)


def _best_of(candidates: list[Features], task: Task) -> Array:
    sweep = Sweep(_REGRESSION, task, seed=0)
    outcomes = [sweep.outcome(features) for features in candidates if features.varies]
    if not outcomes:
        return lookup(np.zeros(len(task), dtype=np.int64), task)
    return outcomes[0].or_better(outcomes[-1], task.folds).scores
