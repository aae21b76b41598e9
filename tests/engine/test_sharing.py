from concurrent.futures import ThreadPoolExecutor
from threading import local

import pytest
import tiny

import stethos
from stethos.engine import capture as engine
from stethos.ranks import Rank
from stethos.store import replies, sharing

TEXTS = [f"{text} {number}" for number, text in enumerate(tiny.sentences(90))]


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(sharing, "_given_up", False)


@pytest.fixture
def as_rank(monkeypatch):
    """Capture as one of three processes. Returns the states, and the rows that it computed."""
    thread, plain = local(), engine._Capture.pieces
    monkeypatch.setattr(sharing, "this_rank", lambda: thread.rank)
    monkeypatch.setattr(
        engine._Capture, "pieces", lambda c, rows: thread.rows.extend(rows) or plain(c, rows)
    )

    def capture(model, number):
        thread.rank, thread.rows = Rank(number, 3), []
        return stethos.capture(model, TEXTS).values, thread.rows

    return capture


def test_each_process_computes_its_share_and_gets_the_whole(as_rank):
    models = [tiny.model() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        states, shares = zip(*pool.map(as_rank, models, range(3)), strict=True)
    assert sorted(row for share in shares for row in share) == list(range(90))
    assert min(map(len, shares)) > 20
    for found in states:
        assert tiny.relative_error(found, tiny.plain_capture(models[0], TEXTS)) < 1e-4


def test_the_others_rows_are_computed_when_they_never_come(as_rank, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_PATIENCE", 0)
    found, rows = as_rank(model := tiny.model(), 1)
    assert sorted(rows) == list(range(90))
    assert tiny.relative_error(found, tiny.plain_capture(model, TEXTS)) < 1e-4


def test_an_interrupted_capture_redoes_only_what_was_unfinished(monkeypatch):
    model, planned, plain = tiny.model(), [], engine.plan
    monkeypatch.setattr(engine, "_BYTES_IN_A_SLAB", 10_000)

    def plan(stack, sequences, budget):
        planned.append(len(sequences))
        if len(planned) == 3:
            raise KeyboardInterrupt
        return plain(stack, sequences, budget)

    monkeypatch.setattr(engine, "plan", plan)
    with pytest.raises(KeyboardInterrupt):
        stethos.capture(model, TEXTS)
    found = stethos.capture(model, TEXTS).values
    assert sum(planned) - planned[2] == 90
    assert tiny.relative_error(found, tiny.plain_capture(model, TEXTS)) < 1e-4


def test_a_dead_process_is_waited_for_only_once(as_rank, monkeypatch):
    naps = []
    monkeypatch.setattr(sharing, "LEAST_PATIENCE", 0)
    as_rank(tiny.model(), 1)
    monkeypatch.setattr(sharing, "LEAST_PATIENCE", 5)
    monkeypatch.setattr(sharing.time, "sleep", naps.append)
    assert (len(as_rank(tiny.model(seed=1), 1)[1]), naps) == (90, [])


def test_replies_are_split_by_prompt_and_a_failure_keeps_nobody_waiting(monkeypatch):
    thread, requests = local(), [f"{prompt} {n}" for n in range(3) for prompt in "ab"]
    for module in (sharing, replies):
        monkeypatch.setattr(module, "this_rank", lambda: thread.rank)

    def ask(number):
        thread.rank, asked = Rank(number, 2), []

        def compute(some):
            asked.extend(some)
            return ((n, None if text == "b 2" else text.upper()) for n, text in enumerate(some))

        return replies.replies("a model", requests, compute), asked

    with ThreadPoolExecutor(2) as pool:
        (first, mine), (second, theirs) = pool.map(ask, range(2))
    assert first == second == ["A 0", "B 0", "A 1", "B 1", "A 2", None]
    assert (mine, theirs) == (["a 0", "a 1", "a 2", "b 2"], ["b 0", "b 1", "b 2"])
    assert not sharing._given_up
