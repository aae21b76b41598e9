from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from scipy.stats import chisquare

import stethos
from stethos.engine.generation import local, open_writer, plain_decoder
from stethos.engine.generation.contract import Draw
from stethos.engine.generation.drawing import draw_tokens

PROMPTS = [f"the cat runs {text}" for text in tiny.sentences(7)] + ["Hi", "the cat"]


def generate(model, prompts=PROMPTS, **options):
    return stethos.generate(model, prompts, **{"max_tokens": 6, "cache": False} | options)


def hf_greedy(model, ids, count):
    ids = torch.tensor([ids], device=model.network.device)
    out = model.network.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=count
    )
    new = out[0, ids.shape[1] if model.causal else 1 :].tolist()
    return new[:-1] if new[-1] == 2 else new


def plain_logprobs(model, prompt, tokens):
    network = model.network
    with torch.no_grad():
        if model.causal:
            logits = network(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        else:
            inputs = torch.tensor([prompt]), torch.tensor([[0, *tokens]])
            logits = network(inputs[0], decoder_input_ids=inputs[1]).logits[0, :-1]
    return logits.log_softmax(1)[range(len(tokens)), tokens].tolist()


def count_tokens(model):
    """The sizes of the passes that the model makes from now on."""
    generate(model, ["a"])  # past the engine's own checks
    sizes = []
    model.network.get_input_embeddings().register_forward_pre_hook(
        lambda _, args: sizes.append(args[0].numel())
    )
    return sizes


@pytest.mark.parametrize("architecture", [*tiny.DECODERS, "t5"])
def test_every_architecture_writes_what_its_own_forward_pass_gives(architecture):
    model = tiny.model(architecture)
    prompts = PROMPTS[-4:]
    found = generate(model, prompts, temperature=[0, 0.7, 1.0])
    for prompt, samples in zip(prompts, found, strict=True):
        ids = model.tokenizer.encode(prompt)
        assert samples[0].tokens == hf_greedy(model, ids, 6)
        for sample in samples:
            expected = plain_logprobs(model, ids, sample.tokens)
            assert sample.logprobs == pytest.approx(expected, abs=2e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "bloom", "t5"])
def test_a_gpu_draws_what_the_cpu_draws(architecture):
    models = (stethos.load(tiny.model(architecture), device=d) for d in ("cpu", "cuda"))
    cpu, cuda = (generate(model, temperature=[0, 0.7, 1.0]) for model in models)
    assert [[s.tokens for s in row] for row in cuda] == [[s.tokens for s in row] for row in cpu]
    half = stethos.load(tiny.model(architecture), device="cuda", dtype="bfloat16")
    firsts = [row[0].tokens[:1] for row in generate(half, temperature=[0, 1.0])]
    assert (
        np.mean([first == row[0].tokens[:1] for first, row in zip(firsts, cpu, strict=True)]) > 0.6
    )


def test_a_model_whose_cache_cannot_fork_starts_each_step_afresh(monkeypatch):
    expected = generate(tiny.model("bloom"), samples=2, temperature=1)
    monkeypatch.setattr("transformers.DynamicCache.reorder_cache", lambda *_: None)
    model = tiny.model("bloom")
    found = generate(model, samples=2, temperature=1)
    assert [[s.tokens for s in row] for row in found] == [[s.tokens for s in r] for r in expected]
    assert not plain_decoder.can_cache(local.Stack.of(model), model.network)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_batching_does_not_change_what_is_drawn(architecture, monkeypatch):
    model, prompts = tiny.model(architecture), list(dict.fromkeys(PROMPTS))

    def tokens(prompts, **options):
        found = generate(model, prompts, **{"samples": 3, "temperature": 0.9} | options)
        return [[sample.tokens for sample in samples] for samples in found]

    together = tokens(prompts)
    assert together == [tokens([prompt])[0] for prompt in prompts]
    assert together == tokens(prompts[::-1])[::-1]
    assert [row[:2] for row in together] == tokens(prompts, samples=2)
    assert together != tokens(prompts, seed=1)
    assert tokens(prompts[:2], seed=[0, 1]) == [together[0], tokens(prompts[1:2], seed=1)[0]]
    monkeypatch.setattr(local, "_MOST_ROWS", 4)
    assert together == tokens(prompts)


def test_the_kernels_for_small_steps_give_the_same_function(monkeypatch):
    model = tiny.model(hidden_size=512, initializer_range=0.05)  # wide enough for oneDNN
    found = generate(model, temperature=1)
    monkeypatch.setenv("STETHOS_ONEDNN", "0")
    for (fast,), (plain,) in zip(found, generate(model, temperature=1), strict=True):
        assert fast.tokens == plain.tokens
        assert fast.logprobs == pytest.approx(plain.logprobs, abs=1e-3)


def test_a_repeated_prompt_gets_further_samples():
    model = tiny.model()
    twice = generate(model, ["Hi", "Hi"], temperature=1)
    once = generate(model, ["Hi"], temperature=1, samples=2)[0]
    assert [row[0].tokens for row in twice] == [sample.tokens for sample in once]
    assert once[0].tokens != once[1].tokens


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_draws_follow_the_tempered_distribution(temperature):
    logits, count = torch.linspace(0, 2, 11), 6000  # no square, so the last block is padded
    randoms = [np.random.default_rng(seed) for seed in range(count)]
    drawn = Counter(draw_tokens(logits.repeat(count, 1), [temperature] * count, randoms).tolist())
    expected = (logits.double() / temperature).softmax(0).numpy() * count
    assert chisquare([drawn[token] for token in range(11)], expected).pvalue > 0.001


def test_no_token_is_computed_twice(monkeypatch):
    model = tiny.model("llama")
    sizes = count_tokens(model)
    prompts = [f"{'good food ' * 40}{word}" for word in tiny.WORDS[:12]]
    found = generate(model, prompts, samples=4, temperature=0.15)
    texts = [
        model.tokenizer.encode(prompt) + sample.tokens[: -1 if sample.ending == "length" else None]
        for prompt, samples in zip(prompts, found, strict=True)
        for sample in samples
    ]
    nodes = {tuple(ids[: n + 1]) for ids in texts for n in range(len(ids))}
    assert sum(sizes) == len(nodes) < sum(map(len, texts)) / 10

    sizes.clear()
    monkeypatch.setattr(local, "_MOST_ROWS", 8)  # the trunk outlives each run of rows
    generate(model, prompts, samples=4, temperature=0.15)
    assert sum(sizes) < len(nodes) + 12


def test_a_prompt_longer_than_one_pass(monkeypatch):
    model, prompts = tiny.model("llama"), [f"{'good food ' * 40}{word}" for word in tiny.WORDS[:5]]
    monkeypatch.setattr("stethos.engine.generation.tree_decoder.token_budget", lambda _: 16)
    for prompt, (sample,) in zip(prompts, generate(model, prompts), strict=True):
        assert sample.tokens == hf_greedy(model, model.tokenizer.encode(prompt), 6)


def test_a_stop_string_ends_its_row_and_is_left_out():
    model = tiny.model("llama")
    sizes = count_tokens(model)
    (whole,) = generate(model, temperature=1, max_tokens=12)[0]
    stop = whole.text[5:8]  # across tokens
    sizes.clear()
    ((cut,),) = generate(model, PROMPTS[:1], temperature=1, max_tokens=12, stop=["zzz", stop])
    assert (cut.text, cut.ending) == (whole.text[: whole.text.index(stop)], "stop")
    assert cut.tokens == whole.tokens[: len(cut.logprobs)]
    assert "".join(cut.pieces) == cut.text
    assert len(sizes) < 12


def test_text_is_the_decoded_tokens_and_log_probabilities_are_of_the_generated_ids():
    model = tiny.model()
    samples = generate(model, ["Hi"], samples=60, temperature=3, max_tokens=12)[0]
    assert all(
        s.text == model.tokenizer.decode(s.tokens, skip_special_tokens=True) for s in samples
    )
    odd = [sample for sample in samples if model.tokenizer.encode(sample.text) != sample.tokens]
    expected = plain_logprobs(model, model.tokenizer.encode("Hi"), odd[0].tokens)
    assert odd[0].logprobs == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "mamba", "t5"])
def test_a_given_text_is_followed(architecture):
    model = tiny.model(architecture)
    draws = [Draw("the cat", given=" is in paris"), Draw("the cat"), Draw("a", given=" dog")]
    first, _, last = open_writer(model, cache=False).write(draws)
    assert (first.text.strip(), last.text.strip()) == ("is in paris", "dog")
    expected = plain_logprobs(model, model.tokenizer.encode("the cat"), first.tokens)
    assert first.logprobs == pytest.approx(expected, abs=1e-3)


def test_chats_go_through_the_template():
    model, messages = tiny.model(), [{"role": "user", "content": "Hi"}]
    ids = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    for prompts, chat in (([messages], False), (messages, False), ("Hi", True)):
        assert generate(model, prompts, chat=chat)[0][0].tokens == hf_greedy(model, ids, 6)


def test_an_edit_applies_as_in_the_models_own_generate_and_is_not_cached():
    model = tiny.model("llama")
    clean = generate(model, ["the cat"], cache=True)[0][0].tokens
    with stethos.edit(model, add=torch.linspace(-9, 9, 32), layer=1):
        expected = hf_greedy(model, model.tokenizer.encode("the cat"), 6)
        assert generate(model, ["the cat"], cache=True)[0][0].tokens == expected != clean


def test_the_model_is_handed_back_unchanged():
    model = tiny.model()
    model.network.train()
    generate(model)
    assert all(m.training and "forward" not in vars(m) for m in model.network.modules())
    assert model.network.config._attn_implementation == "sdpa"
    assert torch.is_grad_enabled()


def test_the_cache_spares_the_model_but_follows_its_weights(tmp_path):
    folder = tiny.saved(tmp_path)
    first = generate(folder, temperature=1, cache=True)
    again = stethos.load(folder)
    assert generate(again, temperature=1, cache=True) == first
    assert "borrowed" not in vars(again)  # its weights were never read
    assert generate(tiny.saved(tmp_path, seed=1), temperature=1, cache=True) != first


def test_writing_stops_at_the_end_of_the_context():
    model = tiny.model(max_position_embeddings=16)
    ((sample,),) = generate(model, ["the cat"], max_tokens=100)
    assert (len(sample.tokens), sample.ending) == (14, "length")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": ["Hi", "cat " * 600]}, r"Prompt 2 failed: it needs 6\d\d tokens.* 512"),
        ({"prompts": [""]}, "Prompt 1 failed: the text has no tokens"),
        ({"prompts": [3]}, "no messages in prompt 1"),
        ({"samples": 0}, "samples must be"),
        ({"samples": 3, "temperature": [0, 1]}, "3 of them"),
        ({"temperature": -1}, "temperature must be"),
        ({"stop": ""}, "stop must be"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(stethos.InputError, match=message):
        generate(tiny.model(), **options)


def test_an_encoder_is_refused():
    with pytest.raises(stethos.InputError, match="cannot write"):
        generate(tiny.model("bert"))
