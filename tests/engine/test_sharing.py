import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import local

import pytest
import tiny

import stethos
from stethos.engine import capture as engine
from stethos.ranks import Rank
from stethos.store import sharing

TEXTS = [f"{text} {number}" for number, text in enumerate(tiny.sentences(90))]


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


def test_two_processes_under_torchrun_print_one_result_equal_to_a_single_ones(tmp_path):
    model, data = tiny.saved(tmp_path / "model"), tmp_path / "rows.json"
    data.write_text(json.dumps([{"text": text, "label": "cat" in text} for text in TEXTS]))
    launch = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [sys.executable, "-m", *launch, "-m", "stethos", "probe", model, data, "--json"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert stethos.cache()["contents"]["activations"]["files"] == 2
    single = stethos.probe(model, data, cache=False)
    assert json.loads(output)["auroc"] == pytest.approx(single.auroc.model_dump(), abs=0.005)
