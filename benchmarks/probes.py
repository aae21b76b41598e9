"""Probe fits beside scikit-learn: layers x 5 folds x penalties x (task and control).

python benchmarks/probes.py texts
python benchmarks/probes.py words TREEBANK.conllu [--layers 1 6 12]
"""

import argparse
import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from timing import race, timed, use_the_best_blas

import stethos
from stethos.data import splits
from stethos.methods.probes.contract import Problems
from stethos.methods.probes.features import Features
from stethos.methods.probes.linear import fit_regression
from stethos.workflows.examples import examples_for
from stethos.workflows.labelled import label_examples
from stethos.workflows.options import with_defaults


def with_sklearn(layers, labelings, folds, penalties):
    """Held-out predictions. Each fit starts from the one at the penalty before it."""
    found = np.empty((len(layers), len(penalties), *labelings.shape), dtype=np.int64)
    for index, states in enumerate(layers):
        x = StandardScaler().fit_transform(states.numpy())
        for fold in range(folds.max() + 1):
            train, test = x[folds != fold], x[folds == fold]
            for which, labels in enumerate(labelings):
                probe = LogisticRegression(max_iter=1000, warm_start=True)
                for step, penalty in enumerate(penalties):
                    probe.set_params(C=1 / penalty).fit(train, labels[folds != fold])
                    found[index, step, which, folds == fold] = probe.predict(test)
    return found


def with_stethos(layers, labelings, folds, penalties):
    count, rows = folds.max() + 1, np.arange(len(folds))
    targets = torch.tensor(labelings).repeat_interleave(count, dim=0)
    train = torch.tensor(folds != np.arange(count)[:, None]).repeat(len(labelings), 1)
    found = []
    for states in layers:
        features, fitted = Features(states), None
        for penalty in penalties:
            strengths = torch.full([len(train)], float(penalty))
            problems = Problems(targets, train, strengths, int(labelings.max()) + 1)
            fitted = fit_regression(features, problems, start=fitted)
            scores = fitted.scores(features)
            predicted = scores.argmax(1) if problems.classes > 2 else (scores[:, 0] > 0).long()
            found.append(predicted.unflatten(0, (-1, count)).numpy()[:, folds, rows])
    return np.reshape(found, (len(layers), len(penalties), *labelings.shape))


def job(model, data, layers):
    labelled = label_examples(examples_for(model, data, with_defaults()), None, None)
    activations = stethos.capture(model, data, layers=layers)
    origin, random = activations.origin, np.random.default_rng(0)
    labelled = labelled.take(labelled.locate(origin.rows, origin.words))
    labels = labelled.labels.values
    if labelled.words is None:
        control = splits.permuted(labels, labelled.groups, random)
    else:
        control = splits.by_type(labels, splits.numbered(labelled.forms()), random)
    folds = splits.deal_folds(labels, labelled.groups, random)
    return [activations.layer(k) for k in activations.layers], np.stack([labels, control]), folds


def compare(name, layers, labelings, folds, penalties, rounds):
    def baseline(threads, *arguments):
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            return with_sklearn(*arguments)

    # Its thread pools can fight, so it gets whichever count is faster.
    trial = layers[:1], labelings[:1], folds.clip(max=1), penalties[:1]
    threads = min([1, None], key=lambda count: timed(lambda: baseline(count, *trial))[0])
    fits = len(layers) * len(penalties) * len(labelings) * (folds.max() + 1)
    race(
        f"{name}, {len(folds):,} rows, {fits} fits (scikit-learn on {threads or 'all'} threads)",
        lambda: baseline(threads, layers, labelings, folds, penalties),
        lambda: with_stethos(layers, labelings, folds, penalties),
        lambda theirs, ours: f"{(theirs == ours).mean():.2%} of held-out predictions agree",
        rounds,
    )


if __name__ == "__main__":
    use_the_best_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["texts", "words"])
    parser.add_argument("data", nargs="?", default="example:cities")
    parser.add_argument("--layers", type=int, nargs="+")
    parser.add_argument("--penalties", type=float, nargs="+", default=[1000, 100, 10, 1])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    model = {"texts": "openai-community/gpt2", "words": "google-bert/bert-base-uncased"}[given.kind]
    compare(given.data, *job(model, given.data, given.layers), given.penalties, given.rounds)
