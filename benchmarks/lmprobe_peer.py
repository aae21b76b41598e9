"""Which layer is best? The whole of `probe` beside lmprobe's layer sweep, from cold caches.

pip install lmprobe
python benchmarks/lmprobe_peer.py [--rounds 1]
"""

import argparse
import os
import tempfile

import numpy as np
from lmprobe import Probe
from timing import race, use_the_best_blas

import stethos
from stethos.data.read import read_table

MODEL = "openai-community/gpt2"


def with_lmprobe(texts, labels, held):
    """One split and one penalty, with no control or baseline."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LMPROBE_CACHE_DIR"] = cache
        sides = (texts[~held & (labels == label)].tolist() for label in (1, 0))
        sweep = Probe.sweep_layers(MODEL, *sides, device="cpu", batch_size=32)
        return max(sweep.score(texts[held].tolist(), labels[held]).values())


if __name__ == "__main__":
    use_the_best_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    columns = read_table("example:cities").columns
    texts, labels = np.array(columns["text"]), np.array(columns["label"])
    held = np.unique(columns["subject"], return_inverse=True)[1] % 5 == 0
    # Both start with their imports done and the weights read once.
    with_lmprobe(texts[:20], labels[:20], np.arange(20) < 4)
    stethos.probe(MODEL, {"text": texts[:40], "label": labels[:40]}, cache=False)
    race(
        f"{MODEL}, {len(texts)} statements, every layer",
        lambda: with_lmprobe(texts, labels, held),
        lambda: stethos.probe(MODEL, "example:cities", cache=False).accuracy.value,
        lambda theirs, ours: f"accuracy {theirs:.2f} at its best layer, and {ours:.2f} nested",
        parser.parse_args().rounds,
    )
