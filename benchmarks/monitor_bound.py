"""How often a monitor's true false-alarm rate exceeds its target, on simulated scores.

python benchmarks/monitor_bound.py
"""

import numpy as np
from scipy import stats

from stethos.stats.thresholds import bounded_threshold
from stethos.studies.monitor.reader import Measured

TARGET, FITS = 0.05, 20_000
random = np.random.default_rng(0)


def generations(count):
    """Of 1 to 64 tokens, each with a level of its own around which its tokens' scores vary."""
    lengths = random.integers(1, 65, count)
    scores = random.normal(size=lengths.sum()) + np.repeat(random.normal(0, 0.3, count), lengths)
    return Measured.of(np.stack([scores, scores]), lengths, window=8)


def report(name, true_rates):
    exceeded = (true_rates > TARGET).mean()
    print(f"{name}: over the target in {exceeded:.1%} of fits; mean rate {true_rates.mean():.1%}")


if __name__ == "__main__":
    population = generations(400_000)
    maxima = np.sort(population.scores)

    def per_generation(thresholds):
        return 1 - maxima.searchsorted(thresholds, "right") / len(maxima)

    for negatives in (59, 200, 1000):
        texts = random.normal(size=(FITS, negatives))
        bounded = [bounded_threshold(scores, TARGET) for scores in texts]
        report(f"{negatives} texts", stats.norm.sf(bounded))
        report("  with a plain quantile", stats.norm.sf(np.quantile(texts, 1 - TARGET, axis=1)))
        drawn = random.choice(maxima, (FITS, negatives))
        bounded = [bounded_threshold(scores, TARGET) for scores in drawn]
        report(f"{negatives} generations", per_generation(bounded))
    by_token = np.quantile(population.by_token.items, 1 - TARGET)
    print(f"A threshold for 5% of tokens flags {per_generation(by_token):.0%} of generations")
