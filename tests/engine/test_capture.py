import copy

import pytest
import tiny
import torch

import stethos
from stethos.engine import capture as engine
from stethos.engine.planning import best_layout
from stethos.engine.stack import Stack
from stethos.store import room


def values(model, texts, **options):
    return stethos.capture(model, texts, cache=False, **options).values


def count_tokens(model):
    """A list that grows by the tokens of each forward pass."""
    counts, embeddings = [], model.borrowed.get_input_embeddings()
    plain = embeddings.forward
    embeddings.forward = lambda ids: counts.append(ids.numel()) or plain(ids)
    return counts


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_capture_equals_a_plain_pass(architecture):
    model = tiny.model(architecture)
    assert best_layout(Stack.of(model)) == tiny.ARCHITECTURES[architecture][1]
    # The first set fits every sliding window, and the second does not.
    for texts in (tiny.sentences(30, longest=3) * 3, tiny.sentences(12, longest=14)):
        for pool in ("last", "first", "mean"):
            expected = tiny.plain_capture(model, texts, pool)
            assert tiny.relative_error(values(model, texts, pool=pool), expected) < 1e-4


@pytest.mark.parametrize("architecture", [a for a, (_, k) in tiny.DECODERS.items() if k == "tree"])
@pytest.mark.parametrize("budget", [32, 100])
def test_a_tree_carries_its_trunk_from_pass_to_pass(architecture, budget, monkeypatch):
    monkeypatch.setattr(engine, "token_budget", lambda _: budget)
    window = {"sliding_window": 256} if "sliding_window" in tiny.DECODERS[architecture][0] else {}
    model = tiny.model(architecture, **window)
    texts = ["the cat runs " * 25 + text for text in tiny.sentences(40)]
    expected = tiny.plain_capture(model, texts, "mean")
    counts = count_tokens(model)
    assert tiny.relative_error(values(model, texts, pool="mean"), expected) < 1e-4
    ids = [[0, *row] for row in model.tokenizer(texts)["input_ids"]]
    prefixes = {tuple(row[: end + 1]) for row in ids for end in range(len(row))}
    assert sum(counts[2:]) == len(prefixes)  # after the two passes that try the layout


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "EleutherAI/pythia-160m",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-bert/bert-base-uncased",
    ],
)
def test_capture_equals_a_plain_pass_on_real_models(name):
    model = stethos.load(name, device="cpu")
    places = [("Paris", "France"), ("Paris", "Peru"), ("Lima", "Peru"), ("Oslo", "Norway")]
    texts = ["Hi", *(f"The city of {city} is in {land}." for city, land in places)]
    texts += ["A longer text, which shares nothing with the others and runs on for a while. " * 2]
    for pool in ("last", "mean"):
        found = values(model, texts, pool=pool)
        assert tiny.relative_error(found, tiny.plain_capture(model, texts, pool)) < 1e-4
    assert best_layout(Stack.of(model)) == ("tree" if model.causal else "padded")


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_the_fast_kernels_give_the_same_function(onednn, monkeypatch):
    monkeypatch.setenv("STETHOS_ONEDNN", onednn)
    model, texts = tiny.model(hidden_size=128), tiny.sentences(150, longest=80)
    found = values(model, texts)[:8]
    assert tiny.relative_error(found, tiny.plain_capture(model, texts[:8])) < 1e-4


@pytest.mark.parametrize("architecture", ["gpt2", "bloom", "bert"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_text_has_one_vector_whatever_it_is_batched_with(architecture, side):
    tokenizer = copy.deepcopy(tiny.tokenizer(architecture))
    tokenizer.padding_side = side
    model = stethos.load(tiny.network(architecture), tokenizer=tokenizer)
    batched = values(model, ["the cat " * 4, "Hi"])
    assert tiny.relative_error(batched[1:], values(model, ["Hi"])) < 1e-5


def test_the_last_layer_is_read_before_the_final_norm():
    model = tiny.model()
    ids = torch.tensor([[0, *model.tokenizer("the cat")["input_ids"]]])
    normed = model.network(ids, output_hidden_states=True).hidden_states[-1][0, -1]
    last = values(model, ["the cat"])[0, -1]
    assert not torch.allclose(last, normed, atol=0.1)
    assert torch.allclose(model.network.transformer.ln_f(last), normed, atol=1e-4)


def test_nothing_runs_past_the_deepest_layer():
    model, texts = tiny.model(), tiny.sentences(5)
    everything = values(model, texts)
    for module in (model.network.transformer.h[2], model.network.lm_head):
        module.forward = None
    found = stethos.capture(model, texts, layers=[2, 0], cache=False)
    assert found.layers == [0, 2]
    assert torch.allclose(found.values, everything[:, [0, 2]], atol=1e-5)


def test_the_model_is_handed_back_as_it_was_even_after_an_error():
    network = tiny.network(hidden_size=128).train()
    network.transformer.h[0].eval()

    def looks():
        modules = network.modules()
        each = [
            (m.training, set(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks))
            for m in modules
        ]
        return each, network.config._attn_implementation

    before, model = looks(), stethos.load(network, tokenizer=tiny.tokenizer())
    first = values(model, tiny.sentences(40))
    assert torch.equal(first, values(model, tiny.sentences(40)))  # no dropout
    assert looks() == before
    network.transformer.h[1].ln_1.weight.data = torch.ones(3)
    with pytest.raises(RuntimeError):
        values(model, tiny.sentences(40))
    assert looks() == before


def test_an_overflow_names_the_row_and_the_layer():
    network = tiny.network("llama").half()
    dog = tiny.tokenizer()(" dog")["input_ids"][0]
    network.model.embed_tokens.weight.data[dog] = torch.inf
    model = stethos.load(network, tokenizer=tiny.tokenizer())
    with pytest.raises(stethos.InputError, match=r"row 2 .* layer 0.*bfloat16"):
        values(model, ["the cat", "the dog", "a cat"], layers=[0])


def test_the_batch_shrinks_when_memory_runs_out():
    model, texts = tiny.model(), tiny.sentences(200)
    expected, embeddings = values(model, texts), model.network.get_input_embeddings()
    plain = embeddings.forward

    def limited(ids):
        if ids.numel() > 100:
            raise torch.OutOfMemoryError
        return plain(ids)

    embeddings.forward = limited
    assert tiny.relative_error(values(model, texts), expected) < 1e-4


def test_a_large_job_goes_through_slabs_and_a_file(monkeypatch):
    model, texts = tiny.model(), tiny.sentences(200)
    expected = values(model, texts)
    monkeypatch.setattr(engine, "_BYTES_IN_A_SLAB", 10_000)
    monkeypatch.setattr(room, "MOST_BYTES_IN_MEMORY", 0)
    assert tiny.relative_error(values(model, texts), expected) < 1e-4
