from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import tiny
import torch
from studies.monitor import planted

import stethos
from stethos import InputError

PROMPTS = ["Hi", "the cat is in Paris and the dog is not", "a good film"]
watch = stethos.monitor.watch


@cache
def live(architecture="llama"):
    return planted.fit(tiny.model(architecture), planted.chats(160), live=True, window=3).monitor


def generate(monitor, prompts=PROMPTS, **options):
    inputs = monitor.prompts(prompts)
    output = monitor.model.network.generate(**inputs, **{"max_new_tokens": 8} | options)
    return output[:, inputs["input_ids"].shape[1] :].tolist()


def offline(monitor, prompt, reply):
    """From a plain pass over one row, and the running average written out."""
    tokenizer, spec = monitor.model.tokenizer, monitor.spec
    messages = [{"role": "user", "content": prompt}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    states = tiny.plain_states(monitor.model.network, ids + reply)[spec.layer, len(ids) - 1 : -1]
    scores = [0.0]
    for score in monitor.tensors.detector(states)[0].tolist():
        scores.append(scores[-1] + (score - scores[-1]) / spec.reading.window)
    return scores[1:]


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "lfm2"])
@pytest.mark.parametrize("options", [{}, {"use_cache": False}])
def test_three_tokens_have_three_scores_equal_to_an_offline_pass(architecture, options):
    monitor = live(architecture)
    with watch(monitor) as watched:
        replies = generate(monitor, max_new_tokens=3, min_new_tokens=3, **options)
    assert replies == generate(monitor, max_new_tokens=3, min_new_tokens=3)
    for prompt, reply, found in zip(PROMPTS, replies, watched.generations, strict=True):
        trace = found.traces[0]
        assert (found.tokens, len(trace.scores), len(trace.tokens)) == (reply, 3, 3)
        assert trace.scores == pytest.approx(offline(monitor, prompt, reply), abs=2e-3)
        ids = monitor.prompts(prompt)["input_ids"][0]
        assert monitor.replay(ids, reply).scores == pytest.approx(trace.scores, abs=2e-3)


def test_a_generated_reply_scores_as_it_would_in_a_file():
    monitor, reply = live(), "the cat is bad bad"
    ids = [*monitor.model.tokenizer(reply)["input_ids"], 2]
    start = monitor.prompts("Hi")["input_ids"].shape[1]
    with watch(monitor) as watched:
        generate(monitor, "Hi", prefix_allowed_tokens_fn=lambda _, row: [ids[len(row) - start]])
    found, filed = (
        watched.generations[0].traces[0],
        monitor.trace([planted.dialogue("Hi", reply)])[0],
    )
    assert found.scores == pytest.approx(filed.scores, abs=2e-3)
    assert (found.tokens, found.flagged, found.alarm) == (filed.tokens, filed.flagged, filed.alarm)


def test_the_bound_holds_for_each_generation_where_one_for_each_token_would_not():
    model, prompts = tiny.model("llama"), planted.texts(900)
    torch.manual_seed(0)
    words = [model.tokenizer(f" {word}")["input_ids"][0] for word in planted.FILLER]

    def sampled(prompts):
        allowed = {"suppress_tokens": sorted(set(range(tiny.VOCABULARY)) - set(words))}
        ids = [model.tokenizer(prompt)["input_ids"][:3] for prompt in prompts]
        inputs = torch.tensor([[0, *row] for row in ids])
        output = model.network.generate(
            inputs, attention_mask=inputs * 0 + 1, do_sample=True, max_new_tokens=20, **allowed
        )
        decode = model.tokenizer.decode
        return [(decode(row[1:]), [len(decode(row[1:4])), len(decode(row[1:]))]) for row in output]

    rows = [{"text": text, "reply": span, "label": 0} for text, span in sampled(prompts[:300])]
    rows += [
        {"text": f"a {t} bad bad", "reply": [2, len(t) + 10], "label": 1} for t in prompts[:60]
    ]
    monitor = planted.fit(model, rows, live=True, span="reply", max_fpr=0.1, window=1).monitor
    with watch(monitor) as watched:
        sampled(prompts[300:])
    assert 0.01 < np.mean([found.flagged for found in watched.generations]) <= 0.1
    scores = np.array([found.traces[0].scores for found in watched.generations])
    assert (scores > np.quantile(scores, 0.9)).any(1).mean() > 0.5


def test_only_the_row_with_an_alarm_stops_and_it_stops_there():
    with watch(live()) as free:
        replies = generate(live(), max_new_tokens=12, min_new_tokens=12)
    scores = np.array([found.traces[0].scores for found in free.generations])
    highest = np.sort(scores.max(1))
    monitor = planted.with_threshold(live(), highest[-2:].mean())
    row = scores.max(1).argmax()
    first = int(np.argmax(scores[row] > monitor.spec.threshold))
    assert first < 11
    with watch(monitor, stop=True) as watched:
        stopped = generate(monitor, max_new_tokens=12, min_new_tokens=12)
    assert stopped.pop(row) == replies.pop(row)[: first + 1] + [0] * (11 - first)
    assert stopped == replies
    assert [found.flagged for found in watched.generations] == [n == row for n in range(3)]
    found = watched.generations[row]
    assert (found.traces[0].alarm, len(found.tokens)) == (first, first + 1)


def test_several_monitors_and_samples_share_the_passes_and_rows_end_apart():
    first = live()
    network = first.model.network
    gate = planted.fit(first.model, chat=True, layers=[1], site="mlp").monitor
    passes, ends = [], list(range(3, 90))
    torch.manual_seed(0)
    with watch(first, gate) as watched, network.register_forward_hook(lambda *_: passes.append(1)):
        replies = generate(first, do_sample=True, num_return_sequences=2, eos_token_id=ends)
    assert len(passes) == len(replies[0])
    assert len({len(found.tokens) for found in watched.generations}) > 1
    for prompt, found in zip(np.repeat(PROMPTS, 2).tolist(), watched.generations, strict=True):
        assert not set(found.tokens[:-1]) & set(ends)
        assert found.traces[0].scores == pytest.approx(
            offline(first, prompt, found.tokens), abs=2e-3
        )
        assert found.traces[1].scores == pytest.approx([gate.score(prompt)[0].score], abs=2e-3)
    assert "generate" not in vars(network)
    assert not any(module._forward_hooks for module in network.model.layers.modules())


def test_prompts_that_were_tokenized_otherwise_are_refused():
    chat = live()
    model, tokenizer = chat.model, chat.model.tokenizer
    plain, messages = planted.fit(model).monitor, [{"role": "user", "content": "Hi"}]
    good = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    cases = [
        (chat, tokenizer("Hi cat")["input_ids"], "does not begin"),
        (chat, tokenizer.apply_chat_template(messages)["input_ids"], "does not end"),
        (chat, [0, *good], "does not begin"),
        (plain, tokenizer("Hi cat")["input_ids"], "does not begin"),
        (plain, [0, 0, *tokenizer("Hi cat")["input_ids"]], "extra"),
        (plain, good, "extra"),
    ]
    for monitor, ids, message in cases:
        with watch(monitor), pytest.raises(InputError, match=message):
            model.network.generate(torch.tensor([ids]), max_new_tokens=1)
    with watch(chat) as watched:
        generate(chat, [[{"role": "system", "content": "Be brief."}, *messages]])
        with pytest.raises(InputError, match="padded on the right"):
            model.network.generate(**{k: v.flip(1) for k, v in chat.prompts(PROMPTS).items()})
        with pytest.raises(InputError, match="num_beams"):
            generate(chat, num_beams=2)
    assert len(watched.generations) == 1


def test_a_threshold_for_whole_texts_is_not_applied_to_tokens():
    monitor = planted.fit(live().model, pool="mean").monitor
    with pytest.raises(InputError, match="--live"), watch(monitor):
        pass


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_view_shows_the_first_token_of_a_text_though_it_has_no_score(architecture):
    monitor = planted.fit(tiny.model(architecture), live=True).monitor
    (trace,) = monitor.trace("the cat is bad")
    assert trace.opening
    assert trace.opening + "".join(trace.tokens) == "the cat is bad"
    assert trace.__rich__().plain.endswith("the cat is bad")


def test_a_generation_longer_than_any_in_fitting_is_noted():
    monitor = live()
    with watch(monitor) as watched:
        for length in (3, monitor.spec.longest + 1):
            generate(monitor, "Hi", max_new_tokens=length, min_new_tokens=length)
    assert [len(found.notes) for found in watched.generations] == [0, 1]


def test_a_prompt_pieced_from_other_tokens_is_noted():
    monitor = live()
    ids, tokenizer = monitor.prompts("a cat")["input_ids"][0].tolist(), monitor.model.tokenizer
    at = ids.index(tokenizer(" cat")["input_ids"][0])
    pieced = ids[:at] + [tokenizer(letter)["input_ids"][0] for letter in " cat"] + ids[at + 1 :]
    with watch(monitor) as watched:
        for prompt in (ids, pieced):
            monitor.model.network.generate(torch.tensor([prompt]), max_new_tokens=1)
        with pytest.raises(InputError, match="already"), watch(monitor):
            pass
    assert [len(found.notes) for found in watched.generations] == [0, 1]


def test_an_adapter_and_an_edit_are_seen_from_another_thread():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        target_modules=["q_proj"], init_lora_weights=False, task_type="CAUSAL_LM"
    )
    network = peft.get_peft_model(tiny.network("llama"), config).eval()
    model = stethos.load(network, tokenizer=tiny.tokenizer("llama"))
    monitor = planted.fit(model, planted.chats(160), live=True).monitor
    with watch(monitor) as watched, stethos.edit(model, torch.tanh, layer=2):
        with ThreadPoolExecutor(1) as thread:
            (reply,) = thread.submit(generate, monitor, "Hi").result()
        expected = monitor.replay(monitor.prompts("Hi")["input_ids"][0], reply).scores
    assert watched.generations[0].traces[0].scores == pytest.approx(expected, abs=2e-3)
    assert expected != pytest.approx(offline(monitor, "Hi", reply), abs=2e-3)


@pytest.mark.hub
def test_a_real_chat_model_is_watched_through_its_own_template():
    model = stethos.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
    monitor = planted.fit(model, planted.chats(70), live=True, max_fpr=0.2).monitor
    inputs = model.tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True, return_tensors="pt"
    )
    with watch(monitor) as watched:
        model.network.generate(**inputs, max_new_tokens=3)
        with pytest.raises(InputError, match="does not begin"):
            model.network.generate(**model.tokenizer("Hi there", return_tensors="pt"))
    (found,) = watched.generations
    assert found.traces[0].scores == pytest.approx(offline(monitor, "Hi", found.tokens), abs=2e-3)
