"""A tiny model taught a toy agreement rule, so that what it uses is known."""

from functools import cache

import numpy as np
import tiny
import torch

import stethos

NOUNS = {" cat": " runs", " cats": " run", " dog": " runs", " dogs": " run"}
MOODS = [" good", " bad"]  # they decide nothing
FILLERS = [" city", " film", " food", " very", " of", " in", " Paris", " Rome", " Italy", " France"]


def rows(count, seed=0, fillers=FILLERS):
    random, found = np.random.default_rng(seed), []
    for _ in range(count):
        noun, mood = str(random.choice(list(NOUNS))), str(random.choice(MOODS))
        first, second, third = random.choice(fillers, 3)
        other = noun[:-1] if noun.endswith("s") else noun + "s"
        found.append(
            {
                "text": f"the{first}{noun}{second}{third}{mood}",
                "corrupt": f"the{first}{other}{second}{third}{mood}",
                "correct": NOUNS[noun],
                "wrong": NOUNS[other],
                "plural": noun.endswith("s"),
                "mood": mood,
                "noise": int(random.integers(2)),
            }
        )
    return found


@cache
def _network():
    network, tokenizer = tiny.network("gpt2", initializer_range=0.05), tiny.tokenizer()
    texts = [row["text"] + row["correct"] for row in rows(32 * 150, seed=99)]
    ids = torch.tensor([[0, *row] for row in tokenizer(texts)["input_ids"]])
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    for batch in ids.split(32):
        optimiser.zero_grad()
        network(batch, labels=batch).loss.backward()
        optimiser.step()
    return network


def model():
    return stethos.load(_network(), tokenizer=tiny.tokenizer())
