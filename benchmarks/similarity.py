"""The CKA map beside pytorch-cka, its null beside calibrated-similarity, and its memory.

pip install --no-deps pytorch-cka calibrated-similarity
python benchmarks/similarity.py [map] [null] [memory]
"""

import resource
import sys

import numpy as np
import torch
from timing import race, timed, use_the_best_blas

import stethos
from stethos.methods.similarity.kernels import centred_kernel, unit
from stethos.methods.similarity.layers import as_layers
from stethos.methods.similarity.null import best_pair_test

LAYERS, WIDTH = 13, 768


def states(rows):
    """Two [layers, rows, width] stacks with a shared low-rank part."""
    torch.manual_seed(0)
    shared = torch.randn(rows, 32)
    stacks = torch.empty(2, LAYERS, rows, WIDTH)
    for layer in stacks.flatten(0, 1):
        layer.normal_().addmm_(shared, torch.randn(32, WIDTH), alpha=0.1)
    return stacks


def the_map(rows=2000):
    from cka.cka import cka_from_features

    xs, ys = states(rows)
    by_row = [stack.transpose(0, 1).contiguous() for stack in (xs, ys)]
    race(
        f"{LAYERS} x {LAYERS} map, {rows:,} rows",
        lambda: cka_from_features(xs, ys).numpy(),
        lambda: stethos.similarity_map(*by_row),
        lambda theirs, ours: f"largest difference {abs(theirs - ours).max():.1e}",
    )


def the_null(rows=500, permutations=199):
    from calibrated_similarity import calibrate_layers

    xs, ys = states(rows)
    left, right = as_layers(list(xs), "xs"), as_layers(list(ys), "ys")

    def kernel(states):
        return unit(centred_kernel(states @ states.T))

    def theirs(x_layers, y_layers, sim, count):
        random = np.random.default_rng(0)
        shuffle = lambda n, _: torch.from_numpy(random.permutation(n))  # noqa: E731
        return float(calibrate_layers(x_layers, y_layers, sim, K=count, perm_fn=shuffle)[2])

    def with_kernels_kept():
        """Its best case: it is given row numbers, and a function that looks up stored kernels."""
        kernels = [kernel(layer).view(rows, rows) for layer in (*xs, *ys)]
        names = [torch.arange(rows)[:, None] + rows * k for k in range(2 * LAYERS)]

        def sim(x, y):
            order = y[:, 0] % rows
            moved = (
                kernels[y[0, 0] // rows].index_select(0, order).gather(1, order.expand(rows, -1))
            )
            return kernels[x[0, 0] // rows].flatten() @ moved.flatten()

        return theirs(names[:LAYERS], names[LAYERS:], sim, permutations)

    def ours(count):
        return best_pair_test(left, right, count, np.random.default_rng(0))[1]

    def agreement(theirs, ours):
        return f"95% thresholds {theirs:.6f} and {ours:.6f}"

    race(
        f"Null, {rows} rows, 9 shuffles, the baseline given a CKA function",
        lambda: theirs(list(xs), list(ys), lambda x, y: kernel(x) @ kernel(y), 9),
        lambda: ours(9),
        agreement,
        rounds=1,
    )
    race(
        f"Null, {rows} rows, {permutations} shuffles, the baseline given stored kernels",
        with_kernels_kept,
        lambda: ours(permutations),
        agreement,
        rounds=3,
    )


def memory(rows=20_000):
    """Run it alone: the peak is the whole process's."""
    xs, ys = (stack.transpose(0, 1) for stack in states(rows))
    stethos.similarity_map(xs[:50], ys[:50])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds, _ = timed(lambda: stethos.similarity_map(xs, ys))
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"{rows:,} rows: {seconds:.1f} s, {grown / 1024:.0f} MB beyond the inputs")


if __name__ == "__main__":
    use_the_best_blas()
    for name in sys.argv[1:] or ["map", "null"]:
        {"map": the_map, "null": the_null, "memory": memory}[name]()
