import json

import numpy as np
import pytest
import tiny
import torch
import transformers
from torch import nn

import stethos
from stethos import InputError
from stethos.cli import run

TEXTS = list(dict.fromkeys(tiny.sentences(90)))
QUICK = {"measure": "cka", "permutations": 19}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def loaded(network, architecture="gpt2"):
    return stethos.load(network, tokenizer=tiny.tokenizer(architecture))


def test_a_model_is_like_itself_and_the_command_saves_it(tmp_path, capsys):
    model, data, out = tiny.saved(tmp_path / "m"), tmp_path / "texts.jsonl", tmp_path / "out"
    data.write_text("\n".join(json.dumps({"text": text}) for text in TEXTS))
    assert run(["compare", model, model, str(data), "--profile", "--json", "--out", str(out)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["verdict"]["code"] == "similar"
    assert list(printed["maps"]) == ["cka", "procrustes", "rsa", "mutual_knn"]
    assert all(np.allclose(np.diagonal(m), 1, atol=1e-5) for m in printed["maps"].values())
    assert printed["behaviour"]["agreement"]["value"] == 1
    assert len(printed["profile"]["responses"]) == 8
    result = stethos.load_result(out)
    assert result.to_dict() == printed
    assert {"cka_low", "rsa", "procrustes_chance"} <= set(result.to_frame())


def test_maps_and_predictions_are_those_of_plain_passes():
    first, second = tiny.model(), tiny.model("llama", num_hidden_layers=2, hidden_size=16)
    result = stethos.compare(first, second, TEXTS, **QUICK)
    plain = (tiny.plain_capture(model, TEXTS) for model in (first, second))
    assert np.allclose(result.maps["cka"], stethos.similarity_map(*plain), atol=1e-4)
    logs = [[], []]
    for text in TEXTS:
        ids = torch.tensor([[0, *first.tokenizer(text)["input_ids"]]])
        for log, model in zip(logs, (first, second), strict=True):
            log.append(model.network(ids).logits[0, 1:].detach().log_softmax(1))
    p, q = map(torch.cat, logs)
    found = result.behaviour
    assert found.divergence.value == pytest.approx(
        float((p.exp() * (p - q)).sum(1).mean()), abs=1e-4
    )
    assert found.agreement.value == pytest.approx((p.argmax(1) == q.argmax(1)).numpy().mean())
    assert result.verdict.code == "different"


def test_equal_states_with_another_head_are_said_to_behave_differently():
    network = tiny.network("llama")
    network.lm_head.weight.data = network.lm_head.weight.data.roll(1, 0)
    result = stethos.compare(tiny.model("llama"), loaded(network, "llama"), TEXTS, **QUICK)
    assert result.cka.value == pytest.approx(1)
    assert (result.verdict.code, result.misleading) == ("different", True)
    assert "look alike" in result.verdict.text


def test_tokens_pair_where_tokenizers_agree_and_words_where_not():
    texts = [*TEXTS, "a \u200b cat"]  # BERT has no token for the middle word
    alike = stethos.compare(tiny.model(), tiny.model("llama"), texts, tokens="all", **QUICK)
    assert alike.unit == "token"
    assert alike.rows == sum(map(len, tiny.tokenizer()(texts)["input_ids"]))
    assert alike.null.rows == len(texts)
    unlike = stethos.compare(tiny.model(), tiny.model("bert"), texts, tokens="all", **QUICK)
    assert (unlike.unit, unlike.rows) == ("word", sum(len(text.split()) for text in texts) - 1)
    assert unlike.maps["cka"][0][0] > 0.2  # the same word has one embedding in each
    assert unlike.behaviour is None


def test_other_tokenizers_are_compared_at_the_ends_of_texts():
    """The same model, with its vocabulary numbered backwards."""
    core = json.loads(tiny.tokenizer().backend_tokenizer.to_str())
    size = len(core["model"]["vocab"])
    order = [0, 1, 2, *range(size - 1, 2, -1), *range(size, tiny.VOCABULARY)]
    core["model"]["vocab"] = {token: order[n] for token, n in core["model"]["vocab"].items()}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny.Tokenizer.from_str(json.dumps(core)), bos_token="<|start|>"
    )
    network = tiny.network()
    network.transformer.wte.weight.data = network.transformer.wte.weight.data[order]
    result = stethos.compare(
        tiny.model(), stethos.load(network, tokenizer=tokenizer), TEXTS, **QUICK
    )
    assert (result.behaviour.predictions, result.behaviour.shared_tokens) == (len(TEXTS), size)
    assert result.behaviour.divergence.value < 1e-6
    assert result.verdict.code == "similar"


def test_text_classifiers_are_compared_by_class():
    config = tiny.network("bert").config
    networks = [transformers.BertForSequenceClassification(config).eval() for _ in range(2)]
    networks[1].load_state_dict(networks[0].state_dict())
    for weight in networks[1].classifier.parameters():
        weight.data *= -1
    result = stethos.compare(*(loaded(n, "bert") for n in networks), TEXTS, **QUICK)
    assert (result.behaviour.predicts, result.behaviour.agreement.value) == ("class", 0)


def test_saved_activations_stand_for_a_model_with_the_way_they_were_read(tmp_path):
    model = tiny.model()
    stethos.capture(model, TEXTS, pool="mean", out=tmp_path)
    result = stethos.compare(tmp_path, model, **QUICK)
    assert np.allclose(np.diagonal(result.maps["cka"]), 1, atol=1e-5)
    with pytest.raises(InputError, match="different texts"):
        stethos.compare(tmp_path, stethos.capture(model, TEXTS[::-1], pool="mean"))
    with pytest.raises(InputError, match="same rows or tokens"):
        stethos.compare(tmp_path, stethos.capture(model, TEXTS, pool="all"))


def test_a_constant_layer_is_undefined_and_the_study_goes_on():
    model = tiny.model("llama")
    result = stethos.compare(model, model, [f"{text}." for text in TEXTS], permutations=19)
    assert all(cells[0] == [None] * 4 for cells in result.maps.values())
    assert result.verdict.code == "similar"
    assert any("undefined" in note for note in result.notes)


@pytest.mark.parametrize("every", [5, 12, 300])
def test_first_tokens_that_make_unrelated_arrays_alike_are_caught(every):
    x, y = noise(2, 300, 16)
    x[::every] += 300
    y[::every] += 300
    result = stethos.compare(x, y, **QUICK)
    assert result.verdict.code == "fragile" or (every == 300 and result.cka.value < 0.15)
    assert sorted(result.audit.set_aside) == list(range(0, 300, every))
    assert abs(result.audit.cka_without) < 0.05


def test_an_outlier_that_hides_a_likeness_is_caught():
    x = noise(300, 16)
    y = x.copy()
    y[7] += 1000
    result = stethos.compare(x, y, permutations=19)
    assert (result.verdict.code, result.audit.set_aside) == ("fragile", [7])
    assert result.audit.cka_without == pytest.approx(1)
    assert "mutual_knn" in [found.measure for found in result.disagreements]


def test_rows_that_decide_a_cell_off_the_diagonal_are_caught_too():
    x = noise(200, 3, 16)
    x[::20, 1:] += 100
    assert stethos.compare(x, x, **QUICK).verdict.code == "fragile"


def test_rows_of_one_group_are_not_shuffled_apart():
    """Each side has an offset for each group, so shuffling rows would find them alike."""
    groups, p_values = np.arange(120) // 6, []
    for seed in range(60):
        x, y = noise(2, 120, 3, seed=seed) + 3 * noise(2, 20, 3, seed=seed + 99)[:, groups]
        result = stethos.compare(x, y, {"group": groups.tolist()}, **QUICK)
        assert result.verdict.code != "similar"
        p_values.append(result.null.p_value)
    assert sum(p <= 0.05 for p in p_values) <= 8  # 5%, and three standard errors


def test_probes_tell_apart_what_cka_does_not():
    x, labels = 10 * noise(200, 2, 8), np.arange(200) % 2
    y = x.copy()
    x[:, 1, 0] = labels
    y[:, 1, 0] = 0
    result = stethos.compare(x, y, {"label": labels.tolist()}, **QUICK)
    assert result.cka.value > 0.99
    assert result.probes.layers[0][1].value == 1
    assert (result.verdict.code, result.misleading) == ("different", True)


def test_plain_networks_and_own_measures():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3))
    inputs = torch.randn(50, 6)
    measures = [lambda x, y: x.shape[1] / 10, lambda x, y: 0.5]
    result = stethos.compare(network, nn.Sequential(*network), inputs, measure=measures)
    assert result.maps["lambda"][1] == [0.9] * 4
    assert len(result.maps) == 3
    assert (result.verdict.code, result.behaviour.predictions) == ("similar", 50)


def test_too_few_rows_are_inconclusive():
    assert stethos.compare(x := noise(6, 4), x).verdict.code == "inconclusive"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"other": noise(31, 4)}, "31"),
        ({"other": np.ones((30, 4))}, "nothing to compare"),
        ({"measure": "kca"}, "no measure"),
        ({"tokens": "all", "pool": "mean"}, "Give one"),
        ({"permutations": 3}, "from 19"),
        ({"label": "y"}, "no column"),
        ({"other": "gpt2"}, "data is missing"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(InputError, match=message):
        stethos.compare(**{"model": noise(30, 4), "other": noise(30, 4)} | settings)


@pytest.mark.hub
def test_the_first_token_of_gpt2_gives_no_confident_score():
    texts = [f"{word} thought that {text}" for word, text in zip(tiny.WORDS, TEXTS, strict=False)]
    model = stethos.load("distilbert/distilgpt2")
    for start_token in (True, False):
        found = stethos.capture(model, texts, pool="all", start_token=start_token, layers=[2, 5])
        result = stethos.compare(found.layer(2), found.layer(5), **QUICK)
        assert (result.cka.value > 0.99) == (result.verdict.code == "fragile") == (not start_token)


def test_labels_of_words_pair_and_probe_by_word():
    words = [text.split() for text in TEXTS]
    data = {"tokens": words, "tags": [[len(word) > 3 for word in row] for row in words]}
    result = stethos.compare(tiny.model(), tiny.model("bert"), data, label="tags", **QUICK)
    assert (result.unit, result.rows) == ("word", sum(map(len, words)))
    assert min(best.value for best in result.probes.best) > 0.7
    assert stethos.compare(tiny.model(), tiny.model("bert"), data, **QUICK).unit == "text"
