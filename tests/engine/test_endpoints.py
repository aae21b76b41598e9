import logging
import threading
import time

import pytest
from fake_server import prompt_of, serving

import stethos
from stethos.engine.endpoints.address import Endpoint, endpoint_of
from stethos.engine.endpoints.choices import sample_of
from stethos.engine.generation import open_writer
from stethos.engine.generation.contract import Draw
from stethos.workflows.embedding import Embedder

pytest.importorskip("openai")

KEY = "made-up-key-for-a-test"


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "STETHOS_API_KEYS"):
        monkeypatch.delenv(name, raising=False)


def texts(model, prompts=("a", "b", "c"), **options):
    return [[s.text for s in samples] for samples in stethos.generate(model, prompts, **options)]


def test_names_of_endpoints():
    assert endpoint_of("org/m:8b@http://127.0.0.1:1/v1") == Endpoint(
        "http://127.0.0.1:1/v1", "org/m:8b"
    )
    assert endpoint_of("http://127.0.0.1:1").base == "http://127.0.0.1:1/v1"
    assert endpoint_of("openai:m").model == "m"
    assert endpoint_of("openai-community/gpt2") is None


@pytest.mark.parametrize("url", [f"http://me:{KEY}@127.0.0.1:1", f"m@http://127.0.0.1:1?key={KEY}"])
def test_a_key_in_an_address_is_refused_and_not_quoted(url):
    with pytest.raises(stethos.InputError, match="no password or query") as raised:
        endpoint_of(url)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("chat", [False, True])
def test_a_reply_has_text_and_log_probabilities_and_is_cut_at_the_stop(chat):
    with serving(lambda *_: "Paris, France\nQuestion: more") as server:
        ((sample,),) = stethos.generate(server.url, "Hi", stop="\n", chat=chat)
    assert (sample.text, sample.logprobs, sample.ending) == ("Paris, France", [-0.5] * 2, "stop")
    assert server.bodies[-1]["model"] == "fake"
    assert ("messages" in server.bodies[-1]) == chat
    assert "n" not in server.bodies[-1]


def test_a_server_with_several_models_needs_a_name():
    with serving(models=["a", "b"]) as server, pytest.raises(stethos.InputError, match="'a', 'b'"):
        texts(server.url)


def test_samples_of_one_prompt_are_one_request():
    with serving() as server:
        found = texts(server.name, samples=4, temperature=1)
    assert [body["n"] for body in server.bodies] == [4, 4, 4]
    assert all(len(set(row)) == 4 for row in found)


@pytest.mark.parametrize(
    "quirk",
    [
        {"ignores": ["n"]},
        {"fault": lambda body: "n" in body and (400, {"error": {"message": "too few slots"}})},
    ],
)
def test_without_n_samples_are_topped_up_with_other_seeds(quirk):
    with serving(**quirk) as server:
        found = texts(server.name, samples=4, temperature=1)
    assert all(len(set(row)) == 4 and None not in row for row in found)


def test_refused_fields_are_left_out_from_then_on():
    def fault(body):
        if "max_tokens" in body:
            return 400, {"error": {"message": "Use 'max_completion_tokens' instead."}}
        unknown = body.keys() & {"stop", "top_k", "logprobs"}
        return unknown and (422, {"detail": f"Unexpected field {min(unknown)}"})

    with serving(lambda *_: "one\ntwo", fault) as server:
        endpoint = Endpoint(server.url, "fake", concurrency=1)
        found = stethos.generate(endpoint, ["a", "b", "c"], temperature=1, stop="\n")
    assert [(s.text, s.logprobs) for (s,) in found] == [("one", None)] * 3
    assert len(server.bodies) == 4 + 3
    assert server.bodies[-1]["max_completion_tokens"] == 64


@pytest.mark.parametrize("status", [429, 500, 503])
def test_passing_failures_are_retried_and_counted(status):
    failures = iter([(status, {})] * 2)
    with serving(fault=lambda _: next(failures, None)) as server:
        writer = open_writer(server.name, cache=False)
        assert writer.write([Draw("a")])[0].text == "word greedy"
    assert writer.connection.usage == {"requests": 3, "prompt_tokens": 10, "completion_tokens": 2}


@pytest.mark.parametrize(
    ("fault", "error", "attempts"),
    [
        (lambda: (500, {"error": {"message": "broken"}}), "HTTP 500", 2),
        (lambda: (400, {"error": {"message": "too long"}}), "too long", 1),
        (lambda: time.sleep(0.6), "timed out", 2),
        (lambda: (200, {"choices": [{"message": {"content": None}}]}), "no text", 1),
        (lambda: (200, {"choices": []}), "format", 1),
        (lambda: (200, b"<html>"), "format", 1),
    ],
)
def test_one_failed_row_loses_no_other_and_a_rerun_pays_only_for_it(fault, error, attempts):
    with serving(fault=lambda body: prompt_of(body) == "b" and fault()) as server:
        endpoint = Endpoint(server.url, "fake", retries=1, timeout=0.5 if "timed" in error else 60)
        (a,), (b,), (c,) = stethos.generate(endpoint, ["a", "b", "c"])
        assert (a.text, b.text, b.logprobs, c.text) == ("word greedy", None, None, "word greedy")
        assert error in b.error
        assert [*map(prompt_of, server.bodies)].count("b") == attempts
        server.fault, server.bodies = None, []
        assert texts(endpoint) == [["word greedy"]] * 3
        assert [*map(prompt_of, server.bodies)] == ["b"]


def test_an_interrupted_run_keeps_what_it_paid_for(monkeypatch):
    prompts, kept = [*"abcdef"], []
    remember = stethos.store.cache.remember

    def interrupting(*arguments):
        if len(kept) == 3:
            raise KeyboardInterrupt
        kept.append(remember(*arguments))
        return kept[-1]

    with serving() as server:
        writer = open_writer(Endpoint(server.url, "fake", concurrency=1), cache=True)
        with monkeypatch.context() as patch:
            patch.setattr("stethos.store.cache.remember", interrupting)
            with pytest.raises(KeyboardInterrupt):
                writer.write([*map(Draw, prompts)])
        again = open_writer(server.name, cache=True)
        again.write([*map(Draw, prompts)])
    assert again.connection.usage["requests"] == 3


def test_a_server_that_keeps_failing_is_given_up_on():
    with serving(fault=lambda _: (500, {})) as server:
        found = texts(Endpoint(server.url, "fake", retries=0), [*map(str, range(200))])
    assert found == [[None]] * 200
    assert len(server.bodies) < 50


def test_requests_are_concurrent():
    together = threading.Barrier(4, timeout=30)
    with serving(lambda *_: str(together.wait())) as server:
        found = texts(Endpoint(server.url, "fake", concurrency=4), [*"abcd"])
    assert sorted(found) == [["0"], ["1"], ["2"], ["3"]]


def test_an_ignored_temperature_is_noticed_but_a_sure_model_is_not(capsys):
    draws = [Draw("a", 1.0, seed) for seed in range(3)]
    with serving(lambda prompt, luck: "Paris" if prompt == "a" else str(luck.random())) as server:
        sure = open_writer(server.name, cache=False)
        sure.write(draws)
    assert sure.varies
    with serving(ignores=["temperature"]) as server:
        frozen = open_writer(server.name, cache=False)
        frozen.write(draws)
    assert not frozen.varies
    assert capsys.readouterr().err.count("ignores the temperature") == 1


def test_a_given_text_is_scored_where_the_server_echoes():
    with serving(logprob=lambda token: -len(token)) as server:
        (sample,) = open_writer(server.name, cache=False).write([Draw("in", given=" New York")])
    assert (sample.pieces, sample.logprobs) == ([" New", " York"], [-4, -5])
    with serving(ignores=["echo"]) as server:
        writer = open_writer(Endpoint(server.url, "fake", concurrency=1), cache=False)
        found = writer.write([Draw(prompt, given=" York") for prompt in "abc"])
    assert [(sample.text, sample.logprobs) for sample in found] == [(" York", None)] * 3
    assert len(server.bodies) == 1


def test_tokens_that_split_a_character_or_follow_the_text():
    tokens = [[195], [169], list(b"<end>")]
    content = [{"token": "?", "bytes": t, "logprob": -n} for n, t in enumerate(tokens, 1)]
    sample = sample_of({"text": "é", "logprobs": {"content": content}})
    assert (sample.pieces, sample.logprobs) == (["", "é"], [-1, -2])


def test_a_key_goes_only_to_the_server_that_it_was_given_for(monkeypatch):
    with serving() as first, serving() as second, serving() as third:
        monkeypatch.setenv("OPENAI_BASE_URL", first.url)
        for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
            monkeypatch.setenv(f"OPENAI_{name}", "for-first")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: for-first")
        monkeypatch.setenv("STETHOS_API_KEYS", f"{second.url}=for-second=")
        monkeypatch.setenv("MY_KEY", "for-third")
        for model in ("openai:fake", second.name, third.name):
            texts(model, ["a"])
        texts(Endpoint(third.url, "fake", key_variable="MY_KEY"), ["b"])
    sent = [h.get("authorization") for server in (first, second, third) for h in server.headers]
    assert sent == ["Bearer for-first", "Bearer for-second=", None, "Bearer for-third"]
    assert "for-first" not in str(second.headers + third.headers)


def test_a_redirect_is_not_followed():
    with serving() as other, serving(fault=lambda _: (307, f"{other.url}/completions")) as server:
        with pytest.raises(stethos.InputError, match="HTTP 307"):
            texts(server.name)
        assert not other.bodies


def test_a_key_reaches_no_error_cache_or_log(monkeypatch, cache_folder, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    with serving(fault=lambda b: prompt_of(b) == "b" and (400, {"error": f"bad {KEY}"})) as server:
        monkeypatch.setenv("STETHOS_API_KEYS", f"{server.url}={KEY}")
        found = stethos.generate(server.name, ["a", "b"])
        server.fault = lambda _: (401, {"error": f"wrong key {KEY[:12]}"})
        with pytest.raises(stethos.InputError, match="refuses the key") as raised:
            texts(server.name)
    kept = [path.read_text() for path in (cache_folder / "replies").iterdir()]
    assert "[key]" in found[1][0].error
    assert len(kept) == 1
    assert KEY[:12] not in str([found, raised.value, kept, caplog.text, capsys.readouterr()])


def test_one_text_that_cannot_be_embedded_loses_no_other():
    with serving(fault=lambda body: "long" in body["input"] and (500, {})) as server:
        embedder = Embedder(Endpoint(server.url, "fake", retries=0), cache=True)
        pairs = [("red cat", "red dog"), ("red cat", "long"), ("red cat", " ")]
        assert embedder.cosines(pairs) == [pytest.approx(0.5), None, None]
        server.bodies.clear()
        embedder.cosines(pairs[:1])
    assert not server.bodies
