import peft
import pytest
import tiny
import torch

import stethos
from stethos.engine import capture as engine
from stethos.engine import fingerprint, loading

TEXTS = [f"{text} {number}" for number, text in enumerate(tiny.sentences(30))]


@pytest.fixture
def computed(monkeypatch):
    """A list that grows by the rows of each slab that goes through a model."""
    rows, plain = [], engine.plan
    monkeypatch.setattr(engine, "plan", lambda s, ids, n: rows.append(len(ids)) or plain(s, ids, n))
    return rows


def assert_fresh(model, texts=TEXTS, **options):
    cached = stethos.capture(model, texts, **options).values
    fresh = stethos.capture(model, texts, cache=False, **options).values
    assert tiny.relative_error(cached, fresh) < 1e-4
    return cached


@pytest.mark.parametrize("in_memory", [False, True])
def test_adding_ten_rows_computes_ten(tmp_path, computed, in_memory):
    model = tiny.model() if in_memory else tiny.saved(tmp_path)
    stethos.capture(model, TEXTS[:20])
    assert_fresh(model, TEXTS[::-1] + TEXTS[:3])
    assert computed[:2] == [20, 10]


def test_a_full_cache_needs_neither_the_weights_nor_their_hash(tmp_path, monkeypatch):
    folder = tiny.saved(tmp_path)
    first = stethos.capture(folder, TEXTS).values
    monkeypatch.setattr(loading, "_read_weights", lambda *_: pytest.fail("read the weights"))
    assert torch.equal(stethos.capture(folder, TEXTS).values, first)


@pytest.mark.parametrize("pool", ["mean", "all"])
def test_words_and_tokens_come_back_in_order(computed, pool):
    model, sentences = tiny.model(), [text.split() for text in TEXTS]
    stethos.capture(model, sentences[5:], pool=pool)
    assert_fresh(model, sentences[::-1], pool=pool)
    assert computed == [25, 5, 30]


@pytest.mark.parametrize(
    "options",
    [
        {"pool": "mean"},
        {"start_token": False},
        {"site": "mlp"},
        {"layers": [1]},
        {"template": "{text} is"},
        {"chat": True},
        {"dtype": "bfloat16"},
    ],
)
def test_other_settings_never_get_these_vectors(tmp_path, options):
    folder = tiny.saved(tmp_path)
    stethos.capture(folder, TEXTS)
    assert_fresh(folder, **options)


def test_new_weights_in_the_same_folder_are_noticed(tmp_path):
    before = stethos.capture(tiny.saved(tmp_path), TEXTS).values
    assert not torch.allclose(assert_fresh(tiny.saved(tmp_path, seed=1)), before)


def test_weights_changed_in_memory_are_noticed(tmp_path):
    model = stethos.load(tiny.saved(tmp_path))
    before = stethos.capture(model, TEXTS).values
    cat = model.tokenizer(" cat")["input_ids"][0]
    model.network.transformer.wte.weight.data[cat, 0] += 1
    assert not torch.allclose(assert_fresh(model), before)


def test_a_hook_that_edits_states_is_not_cached_over():
    model = tiny.model()
    before = stethos.capture(model, TEXTS).values
    edit = lambda _, __, out: out * (2 if out.shape[1] > 20 else 1)  # noqa: E731
    with model.network.transformer.h[0].mlp.register_forward_hook(edit):
        assert not torch.allclose(assert_fresh(model), before)
    assert torch.equal(stethos.capture(model, TEXTS).values, before)


def test_an_adapter_switched_off_is_noticed():
    lora = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    network = peft.get_peft_model(tiny.network("llama"), lora)
    model = stethos.load(network, tokenizer=tiny.tokenizer())
    adapted = stethos.capture(model, TEXTS).values
    with network.disable_adapter():
        assert not torch.allclose(assert_fresh(model), adapted)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-999] + b"x" * 999, lambda b: b""]
)
def test_a_damaged_shard_is_computed_again(cache_folder, computed, damage):
    model = tiny.model()
    stethos.capture(model, TEXTS)
    (shard,) = cache_folder.rglob("*.safetensors")
    shard.write_bytes(damage(shard.read_bytes()))
    assert_fresh(model)
    assert computed[:2] == [30, 30]


def test_no_cache_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("STETHOS_CACHE", str(tmp_path / "cache"))
    stethos.capture(tiny.saved(tmp_path / "model"), TEXTS, cache=False)
    assert not (tmp_path / "cache").exists()


def test_a_cache_that_cannot_be_written_loses_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STETHOS_CACHE", str(tmp_path / "file"))
    assert_fresh(tiny.saved(tmp_path / "model"))
    assert "could not be written" in capsys.readouterr().err


def test_the_cache_keeps_to_its_limit_and_to_its_own_files(cache_folder, monkeypatch):
    stethos.cache(clear=True)
    monkeypatch.setenv("STETHOS_CACHE_GB", "0.00004")
    (notes := cache_folder / "results" / "notes.txt").parent.mkdir()
    notes.write_text("mine")
    for seed in range(4):
        stethos.capture(tiny.model(seed=seed), TEXTS)
    assert stethos.cache()["contents"]["activations"]["files"] == 2
    assert stethos.cache(clear=True)["contents"]["activations"]["bytes"] == 0
    assert notes.read_text() == "mine"


def test_a_fingerprint_follows_the_weights_wherever_they_are(tmp_path):
    on_disk = fingerprint.fingerprint(stethos.load(tiny.saved(tmp_path), device="cpu"))
    assert on_disk == fingerprint.fingerprint(tiny.model())
    assert on_disk != fingerprint.fingerprint(tiny.model(seed=1))
