"""Timing ours beside a baseline: in turns, in one process, with the median ratio."""

import os
import statistics
import sys
import time

import torch

from stethos.methods.product import uses_onednn


def use_the_best_blas():
    """Some machines pin OpenBLAS to an old kernel, which would handicap a baseline."""
    pinned = [os.environ.pop(name, None) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")]
    if any(pinned):
        os.execv(sys.executable, sys.orig_argv)


def timed(work):
    """The seconds that it took, and what it returned."""
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def without_onednn(work):
    def run():
        os.environ["STETHOS_ONEDNN"] = "0"
        try:
            return work()
        finally:
            del os.environ["STETHOS_ONEDNN"]

    return run


def race(name, baseline, ours, agreement, rounds=3, onednn=None):
    """Print one line, and return our median seconds. `agreement(theirs, ours)` describes it."""
    entries = {"baseline": baseline, "ours": ours}
    if uses_onednn(torch.empty(0)) if onednn is None else onednn:
        entries["without oneDNN"] = without_onednn(ours)
    seconds, results = {key: [] for key in entries}, {}
    for _ in range(rounds):
        for key, work in entries.items():
            took, results[key] = timed(work)
            seconds[key].append(took)
    parts = [f"baseline {statistics.median(seconds['baseline']):.3g} s"]
    for key in list(entries)[1:]:
        ratios = [b / o for b, o in zip(seconds["baseline"], seconds[key], strict=True)]
        ratio = statistics.median(ratios)
        parts += [f"{key} {statistics.median(seconds[key]):.3g} s ({ratio:.1f}x)"]
    agreed = agreement(results["baseline"], results["ours"])
    print(f"{name}: {', '.join(parts)}; {agreed}", flush=True)
    return statistics.median(seconds["ours"])
