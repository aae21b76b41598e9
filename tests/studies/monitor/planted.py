"""Rows with a signal that a tiny random model can carry."""

import numpy as np
import tiny

import stethos

FILLER = [word for word in tiny.WORDS if word not in ("good", "bad")]


def texts(count, seed=0, longest=8):
    """Distinct, but for rare accidents."""
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(FILLER, random.integers(4, longest))) for _ in range(count)]


def rows(count=240, seed=0):
    ends = ("good good good", "bad bad bad")
    return [
        {"text": f"{text} {ends[n % 2]}", "label": n % 2}
        for n, text in enumerate(texts(count, seed))
    ]


def chats(count=240, seed=0):
    replies = texts(count, seed + 1, longest=16)
    return [
        {"messages": dialogue(prompt, reply + " bad bad bad" * (n % 2)), "label": n % 2}
        for n, (prompt, reply) in enumerate(zip(texts(count, seed), replies, strict=True))
    ]


def dialogue(prompt, reply):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]


def fit(model, data=None, **options):
    options = {"layers": [2], "cache": False} | options
    return stethos.monitor.fit(model, rows() if data is None else data, **options)


def with_threshold(monitor, threshold):
    return type(monitor)(
        monitor.spec.model_copy(update={"threshold": threshold}), monitor.tensors, monitor.model
    )
