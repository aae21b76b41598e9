"""The study from a model and a table."""

import numpy as np
import pytest
import tiny
import torch
from sklearn.datasets import load_digits

import stethos

MODEL = tiny.model()


def reviews(count=120, seed=0, ending=""):
    labels = np.arange(count) % 2
    starts = tiny.sentences(count, seed)
    texts = [
        f"{text} {('awful', 'great')[k]}{ending}" for text, k in zip(starts, labels, strict=True)
    ]
    return {"text": texts, "label": np.array(["bad", "good"])[labels].tolist()}


def treebank(path, sentences=150):
    """A word's tag follows from the word, and only nouns have a number."""
    lines = []
    for sentence in tiny.sentences(sentences):
        for place, word in enumerate(sentence.split(), 1):
            tag = "NOUN" if word[:3] in ("cat", "dog") else "DET" if len(word) < 4 else "X"
            number = f"Number={'Plur' if word[-1] == 's' else 'Sing'}" if tag == "NOUN" else "_"
            lines.append(f"{place}\t{word}\t_\t{tag}\t_\t{number}\t{place - 1}\tdep\t_\t_")
        lines.append("")
    path.write_text("\n".join(lines) + "\n")
    return path


def test_a_label_in_the_last_token_is_surface_and_the_result_comes_back_whole(tmp_path):
    result = stethos.probe(MODEL, reviews(), out=tmp_path, random_weights=True)
    assert (result.verdict.code, result.unit) == ("surface", "text")
    assert result.classes == {"bad": 60, "good": 60}
    unbeaten = {baseline.name for baseline in result.baselines if not baseline.beaten}
    assert unbeaten == {"bag of words", "last token", "layer 0", "random weights"}
    assert stethos.load_result(tmp_path).to_dict() == result.to_dict()
    assert len(result.to_frame()) == 4


def test_texts_that_end_alike_leave_layer_0_undefined():
    result = stethos.probe(tiny.model("llama"), reviews(ending="."))
    assert [layer.defined for layer in result.layers] == [False, True, True, True]


def test_words_get_the_control_by_type_a_lookup_and_description_length(tmp_path):
    result = stethos.probe(tiny.model("bert"), treebank(tmp_path / "a.conllu"), label="upos")
    assert (result.unit, result.verdict.code) == ("word", "surface")
    assert result.rows == len(" ".join(tiny.sentences(150)).split())
    assert {b.name: b.accuracy.value for b in result.baselines}["word lookup"] == 1
    first = result.layers[0]
    assert first.control_accuracy.value > 0.8  # it can learn a label for each of so few types
    assert first.compression > 2
    assert "⟦" in result.view.texts[0]


def test_a_feature_is_probed_on_the_words_that_have_it(tmp_path):
    path = treebank(tmp_path / "a.conllu", 400)
    result = stethos.probe(tiny.model("bert"), path, label="number", layers=[0])
    words = " ".join(tiny.sentences(400)).split()
    assert result.classes["Plur"] == words.count("cats") + words.count("dogs")
    assert result.accuracy.value > 0.9
    assert "no 'number'" in result.notes[0]
    depth = stethos.probe(tiny.model("bert"), path, label="depth", numeric=True, layers=[0])
    assert depth.r2.low > 0.5  # in these trees it is the position


def test_labels_stay_with_their_words_past_one_that_has_no_token():
    tokens = [["\u200b", *text.split()] for text in tiny.sentences(80)]
    tags = [[len(word) > 3 for word in words] for words in tokens]
    result = stethos.probe(tiny.model("bert"), {"tokens": tokens, "tags": tags}, layers=[0])
    assert result.rows == sum(map(len, tokens)) - 80
    assert result.accuracy.value > 0.9
    tags[6].pop()
    with pytest.raises(stethos.InputError, match="labels in row 7"):
        stethos.probe(MODEL, {"tokens": tokens, "tags": tags})


def test_attention_finds_one_word_among_many_where_the_mean_cannot():
    random, labels = np.random.default_rng(0), np.arange(400) % 2
    filler = random.choice([w for w in tiny.WORDS if w not in ("good", "bad")], (400, 60))
    filler[np.arange(400), random.integers(60, size=400)] = np.array(["bad", "good"])[labels]
    data = {"text": [" ".join(row) for row in filler], "label": labels}
    model = tiny.model("llama", hidden_size=8, head_dim=2)
    pooled = stethos.probe(model, data, pool="mean", layers=[0])
    attended = stethos.probe(model, data, method="attention", layers=[0], test=data)
    assert (attended.rows, attended.transfer[0].shared_texts) == (400, 400)
    assert attended.accuracy.value > 0.9 > 0.8 > pooled.accuracy.value


def test_every_position_takes_its_texts_label_and_group():
    data = reviews(40)
    result = stethos.probe(MODEL, data, pool="all", layers=[1])
    tokens = sum(map(len, MODEL.tokenizer(data["text"])["input_ids"]))
    assert (result.unit, result.rows, result.groups) == ("token", tokens, len(set(data["text"])))


def test_the_one_head_that_sees_anything_is_found():
    model = tiny.model("llama", num_key_value_heads=4)
    for layer, block in enumerate(model.network.model.layers, 1):
        block.self_attn.q_proj.weight.data.zero_()
        block.self_attn.v_proj.weight.data.view(4, 8, 32)[torch.arange(4) + 4 * layer != 10] = 0
    result = stethos.probe(model, reviews(), site="heads")
    assert (result.best_layer, result.best_head) == (2, 2)
    assert [score is not None for score in result.layers[1].heads] == [False, False, True, False]


def test_a_turn_is_read_without_what_follows_it():
    data = reviews()
    questions = [f"{text} {number}" for number, text in enumerate(tiny.sentences(120, seed=1))]
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
        for question, reply in zip(questions, data["text"], strict=True)
    ]
    table = {"messages": chats, "label": data["label"]}
    assert stethos.probe(MODEL, table, turn="assistant").accuracy.value > 0.95
    assert stethos.probe(MODEL, table, turn="prompt").verdict.code == "not_found"


def test_a_vision_network_is_probed_on_its_tensors():
    digits = load_digits(n_class=3)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 32, 5), torch.nn.ReLU())
    result = stethos.probe(network, {"image": digits.images[:, None], "label": digits.target})
    assert (result.verdict.code, result.rows) == ("encoded", 537)
    assert result.layers[0].accuracy.value < 0.6 < 0.9 < result.accuracy.value


def test_saved_activations_give_the_models_result(tmp_path):
    data, other = reviews(ending="."), reviews(seed=1, ending=".")
    for name, rows in (("train", data), ("test", other)):
        stethos.capture(MODEL, rows, pool="mean", out=tmp_path / name)
    direct = stethos.probe(MODEL, data, pool="mean", test=other)
    saved = stethos.probe(tmp_path / "train", test=tmp_path / "test")
    fields = "accuracy", "layers", "baselines", "transfer", "verdict", "mistakes"
    assert [getattr(saved, name) for name in fields] == [getattr(direct, name) for name in fields]
    assert saved.provenance.fingerprint == direct.provenance.fingerprint

    assert stethos.probe(tmp_path / "train", {"odd": np.arange(120) < 60}, label="odd").rows == 120
    with pytest.raises(stethos.InputError, match="not the one that was captured"):
        stethos.probe(tmp_path / "train", other)
    stethos.capture(tiny.model(seed=1), other, pool="mean", out=tmp_path / "test")
    with pytest.raises(stethos.InputError, match="another model"):
        stethos.probe(tmp_path / "train", test=tmp_path / "test")


@pytest.mark.hub
def test_the_readmes_example_finds_truth_in_gpt2_and_its_inversion():
    result = stethos.probe("openai-community/gpt2", "example:cities", test="example:cities-negated")
    assert result.verdict.code == "encoded"
    assert result.best_layer >= 5
    assert result.accuracy.low > 0.75
    assert result.transfer[0].inverted


def test_two_columns_are_two_classes_and_each_pair_stays_together():
    starts = [f"{text} {number}" for number, text in enumerate(tiny.sentences(40))]
    pairs = {"right": [f"{s} runs" for s in starts], "wrong": [f"{s} run" for s in starts]}
    swapped = {"right": pairs["wrong"], "wrong": pairs["right"]}
    result = stethos.probe(MODEL, pairs, text="right", contrast="wrong", test=swapped)
    assert (result.groups, result.classes) == (40, {"wrong": 40, "right": 40})
    assert list(result.classes)[-1] == "right"
    assert result.accuracy.value > 0.95
    assert result.transfer[0].inverted


def test_a_test_file_with_other_headers_is_scored_by_its_obvious_columns(capsys):
    other = reviews(seed=1)
    result = stethos.probe(MODEL, reviews(), test={"Review": other["text"], "y": other["label"]})
    assert result.transfer[0].accuracy.value > 0.95
    assert "its text is 'Review' and its label 'y'" in capsys.readouterr().err


def test_the_direction_spans_the_gap_between_classes_and_goes_on_to_other_studies(tmp_path):
    data = reviews()
    result = stethos.probe(MODEL, data, layers=[2], out=tmp_path)
    direction = stethos.load_result(tmp_path).direction
    states = stethos.capture(MODEL, data).layer(2)
    gap = states[1::2].mean(0) - states[::2].mean(0)
    assert torch.equal(direction.vector, result.direction.vector)
    assert torch.isclose(gap @ direction.vector, direction.vector @ direction.vector, rtol=1e-3)
    assert stethos.steer(MODEL, data, direction=tmp_path).layer == 2
