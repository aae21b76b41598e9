import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest
import tiny
from studies.monitor import planted

import stethos
from stethos import InputError
from stethos.studies.monitor import serving

uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("fastapi")


@pytest.fixture(scope="module")
def fitted():
    return planted.fit(tiny.model("llama"))


@pytest.fixture
def served(fitted, tmp_path, monkeypatch):
    """Runs `serve` on a free loopback port, and gives a function that makes one request."""
    monkeypatch.setattr(os, "environ", {**os.environ, "STETHOS_TOKEN": ""})  # `serve` adds to it
    started, run = [], uvicorn.Server.run

    def noting(server, sockets):
        started.append((server, sockets[0].getsockname()))
        run(server, sockets)

    monkeypatch.setattr(uvicorn.Server, "run", noting)
    for name, content in fitted.attachments().items():
        (tmp_path / name).write_bytes(content)

    def ask(body=None, path="/score", **headers):
        connection = HTTPConnection(*started[0][1], timeout=120)
        data = json.dumps({"inputs": body}) if isinstance(body, list) else body
        headers = {"Content-Type": "application/json"} | headers
        connection.request("GET" if body is None else "POST", path, data, headers)
        reply = connection.getresponse()
        content = reply.read().decode()
        connection.close()
        return reply.status, content if path == "/docs" else json.loads(content)

    @contextmanager
    def serve(**options):
        with ThreadPoolExecutor(1) as thread:
            model = fitted.monitor.model
            ended = thread.submit(stethos.monitor.serve, tmp_path, model=model, port=0, **options)
            while not (started or ended.done()):
                time.sleep(0.01)
            try:
                assert started[0][1][0] == "127.0.0.1"
                yield ask
            finally:
                for server, _ in started:
                    server.should_exit = True
                serve.tally = ended.result()

    return serve


@pytest.fixture
def gate(fitted, monkeypatch):
    """Holds the model's work until it is set, and lists the rows in each batch."""
    kind, gate = type(fitted.monitor), threading.Event()
    measure, gate.batches = kind.measure, []

    def held(monitor, encoded, *rest):
        gate.wait(120)
        gate.batches.append(len(encoded.sequences))
        return measure(monitor, encoded, *rest)

    monkeypatch.setattr(kind, "measure", held)
    return gate


def until_waiting(ask, count):
    deadline = time.monotonic() + 120
    while ask(path="/health")[1]["waiting"] < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_32_clients_share_batches_and_a_bad_one_harms_no_other(fitted, served, gate):
    texts = [row["text"] for row in planted.rows(30, seed=4)]
    requests = [[text] for text in texts[:28]] + [texts[28:], [" "], ["cat " * 600], ["\ud800"]]
    with served() as ask, ThreadPoolExecutor(32) as clients:
        replies = clients.map(ask, requests)
        until_waiting(ask, 33)
        gate.set()
        *good, empty, long, broken = replies
    assert len(gate.batches) <= 2
    found, expected = [r for _, body in good for r in body["rows"]], fitted.monitor.score(texts)
    assert [r["score"] for r in found] == pytest.approx([r.score for r in expected], abs=1e-3)
    assert [r["flagged"] for r in found] == [r.flagged for r in expected]
    for (status, body), cause in ((empty, "empty"), (long, "tokens"), (broken, "half of")):
        assert (status, cause in body["detail"]) == (422, True)
    assert served.tally.to_dict() == {"answered": 29, "refused": 3}


def test_a_full_queue_refuses_and_then_recovers(served, gate):
    with served(max_queue=4) as ask, ThreadPoolExecutor(4) as clients:
        replies = clients.map(ask, [["a cat"]] * 4)
        until_waiting(ask, 4)
        assert ask(["a dog"])[0] == 503
        gate.set()
        assert [status for status, _ in replies] == [200] * 4
        assert ask(["a dog"])[0] == 200
        assert ask(["a dog"] * 5)[0] == 413


def test_size_shape_and_host_are_checked(served):
    with served(max_bytes=200) as ask:
        assert ask(["cat " * 100])[0] == 413
        assert ask(iter([b" " * 150] * 2))[0] == 413  # in chunks, with no length declared
        for body in ("{", "{}", [], [1], [[]], [{"other": "a"}], [[{"role": "user"}]]):
            assert ask(body)[0] == 422, body
        assert ask(["a cat"], Host="elsewhere.invalid")[0] == 403
        assert "/score" in ask(path="/openapi.json")[1]["paths"]
        assert ask(path="/docs")[0] == 200


def test_the_health_check_tells_of_drift(served):
    with served() as ask:
        assert ask([f"東京 {n}€" for n in range(40)])[0] == 200
        assert ask(path="/health")[1]["drifted"]


def test_a_token_guards_scoring_but_not_the_health_check(served, monkeypatch):
    monkeypatch.setenv("STETHOS_TOKEN", "for this test")
    with served() as ask:
        assert ask(["a cat"])[0] == ask(["a cat"], Authorization="Bearer é")[0] == 401
        assert ask(["a cat"], Authorization="Bearer for this test")[0] == 200
        assert ask(path="/health") == (200, {"status": "ok", "waiting": 0, "drifted": False})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "service.invalid"])
def test_any_other_address_needs_a_token(host, tmp_path, monkeypatch):
    monkeypatch.setenv("STETHOS_TOKEN", " ")
    monkeypatch.setattr(serving, "_bound", lambda *_: pytest.fail("it would have listened"))
    with pytest.raises(InputError, match="needs a token"):
        stethos.monitor.serve(tmp_path, host=host, port=0)


def test_a_port_in_use_and_a_missing_extra_are_named(served, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as ours, pytest.raises(InputError, match="--port"):
        stethos.monitor.serve(tmp_path, port=ours.getsockname()[1])
    monkeypatch.setattr(serving, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install '\.\[serve\]'"):
        stethos.monitor.serve(tmp_path, port=0)
