import numpy as np
import pytest
import tiny
import torch
from scipy import special, stats

import stethos
from stethos.methods.balancing import logit_statistics, state_statistics


def test_the_statistics_are_scipys():
    x = np.random.default_rng(0).gamma(2, size=(5, 300))
    moments = [x.mean(1), x.std(1), stats.skew(x, 1), stats.kurtosis(x, 1, fisher=False)]
    entropy = stats.entropy(special.softmax(x, 1), axis=1)
    of_states, of_logits = (f(torch.tensor(x)).T for f in (state_statistics, logit_statistics))
    np.testing.assert_allclose(of_states, [np.linalg.norm(x, axis=1), x.max(1), *moments])
    np.testing.assert_allclose(of_logits, [entropy, x.max(1), special.logsumexp(x, 1), *moments])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_probe_survives_matching_on_all_but_its_confound(classes):
    random = np.random.default_rng(0)
    labels = np.arange(3000) % classes
    source = np.where(random.random(3000) < 0.6, labels, random.integers(classes, size=3000))
    states = random.normal(size=(3000, 8))
    states[:, :classes] += 4 * np.eye(classes)[source]
    table = {"label": labels, "source": [f"s{k}" for k in source], "age": random.normal(size=3000)}
    more = {"copy": labels, "same": [0.1] * 3000}
    result = stethos.probe(states, table | more, balance=["source", "age", *more])

    confound, harmless, twin, _ = result.balances
    assert confound.balanced.low < 1 / classes < confound.balanced.high
    assert min(confound.downsampled.low, confound.alone.low, harmless.balanced.low) > 0.65
    assert [found.survives for found in result.balances] == [False, True, None, True]
    assert twin.rows == 0
    assert "matching on source" in result.verdict.text


def test_built_in_statistics_come_from_the_model():
    texts = list(dict.fromkeys(tiny.sentences(500)))
    rows = {"text": texts, "label": [len(text) > 22 for text in texts]}
    asked = ["length", "logits", "activations"]
    result = stethos.probe(tiny.model(), rows, layers=[1], balance=asked)
    assert [found.on for found in result.balances] == asked
    assert result.balances[0].alone.low > 0.9
    with pytest.raises(stethos.InputError, match="no column 'size'"):
        stethos.probe(tiny.model(), rows, balance="size")
