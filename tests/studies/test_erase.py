import agreement
import numpy as np
import pytest
import tiny
import torch
import transformers

import stethos

ROWS = agreement.rows(400)
QUICK = {"controls": 1, "ordinary": ["the cat runs", "the film was good"]}


def erase(model=None, rows=ROWS, **options):
    return stethos.erase(model or agreement.model(), rows, **{"label": "plural"} | QUICK | options)


def prefers(network, rows):
    """The choice, written as a user would."""
    tokenizer = tiny.tokenizer()
    ids = torch.tensor([[0, *tokenizer(row["text"])["input_ids"]] for row in rows])
    logits = network(ids).logits[:, -1]
    pairs = ([tokenizer(row[key])["input_ids"][0] for key in ("correct", "wrong")] for row in rows)
    return [found[a] > found[b] for found, (a, b) in zip(logits, pairs, strict=True)]


def test_a_concept_in_use_is_found_and_its_eraser_can_be_handed_on(tmp_path):
    result = erase(out=tmp_path)
    best = result.layers[result.best_layer]
    assert result.verdict.code == "used"
    assert best.erased.high < 0.7 < best.control.low < result.clean.value == 1
    assert best.probe_after.value < 0.65 < 0.95 < best.probe_before.value
    assert result.all_layers.erased.value < 0.8
    assert stethos.load_result(tmp_path).to_dict() == result.to_dict()
    assert erase(eraser=tmp_path).layers[0].erased == best.erased
    assert erase(eraser=result.all_layers_eraser).all_layers.erased == result.all_layers.erased
    assert [row.layer for row in erase(layer_of=result).layers] == [best.layer]
    with pytest.raises(stethos.InputError, match="same weights"):
        erase(tiny.model(), eraser=tmp_path)


def test_a_decodable_concept_that_decides_nothing_is_not_used():
    result = erase(label="mood")
    assert result.verdict.code == "not_used"
    assert all(row.probe_before.value > 0.9 for row in result.layers)


def test_noise_is_not_a_finding():
    def verdict(seed):
        rows = agreement.rows(100, seed)
        return erase(rows=rows, label="noise", seed=seed, layers=[2, 3], all_layers=False).verdict

    assert {verdict(seed).code for seed in range(20)} == {"inconclusive"}


def test_a_model_without_the_behaviour_is_said_to_lack_it():
    swaps = [{"correct": r["wrong"], "wrong": r["correct"]} if r["noise"] else {} for r in ROWS]
    assert erase(rows=[*map(dict.__or__, ROWS, swaps)], layers=[2]).verdict.code == "no_behaviour"


@pytest.mark.parametrize("positions", ["read", "all"])
def test_a_function_gives_what_the_columns_give(positions):
    results = (erase(positions=positions, behaviour=way) for way in (prefers, "choice"))
    first, second = ([r.erased for r in (*found.layers, found.all_layers)] for found in results)
    assert first == second


def test_continuations_of_several_tokens_are_scored_whole():
    model = agreement.model()
    rows = [row | {"correct": " very good film", "wrong": " very bad"} for row in ROWS[:60]]

    def graded(network, rows):
        def likelihood(text, end):
            ids = torch.tensor([0, *model.tokenizer(text + end)["input_ids"]])
            each = network(ids[None]).logits[0].log_softmax(1)[range(len(ids) - 1), ids[1:]]
            return each[-len(end.split()) :].sum()

        return [
            likelihood(r["text"], r["correct"]) - likelihood(r["text"], r["wrong"]) for r in rows
        ]

    options = {"rows": rows, "layers": [1], "positions": "all"}
    plain, fast = erase(behaviour=graded, **options), erase(**options)
    change = plain.layers[0].erased.value - plain.clean.value
    assert fast.layers[0].graded.value == pytest.approx(change, abs=1e-4)


def test_a_layer_with_one_state_is_undefined():
    rows = [row | {"text": row["text"] + " is"} for row in ROWS[:80]]
    result = erase(rows=rows, method="inlp")
    assert [row.defined for row in result.layers] == [False, True, True, True]


def test_loss_rises_when_what_predicts_the_verb_is_erased():
    rows = [{"text": row["text"] + row["correct"], "plural": row["plural"]} for row in ROWS]
    result = erase(
        rows=rows,
        margin=0.01,
        span=[(len(r["text"]) - 2, len(r["text"])) for r in ROWS],
        positions="read",
    )
    assert result.verdict.code == "used"
    assert result.layers[result.best_layer].erased.value > result.clean.value


def test_word_labels_and_numbers_on_an_encoder():
    words = [text.split() for text in tiny.sentences(60)]
    data = {"tokens": words, "tags": [[len(word) % 3 for word in row] for row in words]}
    result = erase(tiny.model("bert"), data, label="tags")
    assert (result.behaviour, result.verdict.code) == ("Masked-word accuracy", "no_behaviour")
    assert {row.rank for row in result.layers} == {2}
    result = erase(tiny.model("bert"), data, label="tags", numeric=True, behaviour="loss")
    assert {row.rank for row in result.layers} == {1}


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_a_classifier_head_is_scored_against_its_own_classes(architecture):
    config = tiny.network(architecture).config
    network = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model, texts = stethos.load(network, tokenizer=tiny.tokenizer(architecture)), tiny.sentences(80)
    start = [0] if model.causal else []
    ids = [torch.tensor([start + row]) for row in model.tokenizer(texts)["input_ids"]]
    answers = [f"LABEL_{network(row).logits.argmax()}" for row in ids]
    data = {"text": texts, "long": [len(text) > 20 for text in texts], "answer": answers}
    result = erase(model, data, label="long", target="answer", layers=[1])
    assert (result.clean.value, result.layers[0].harm) == (1, None)
    with pytest.raises(stethos.InputError, match="has no class"):
        erase(model, data, label="long")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correct": "correct"}, "go together"),
        ({"correct": "correct", "wrong": "correct"}, "row 1 .* the same"),
        ({"behaviour": "guess"}, "one of choice"),
        ({"behaviour": "masked"}, "decoder"),
        ({"behaviour": "loss", "positions": "read"}, "Nothing follows"),
        ({"behaviour": lambda network, rows: np.nan}, "finite number for each"),
        ({"controls": 0}, "1 to 100"),
        ({"layers": [9]}, "0 to 3"),
        ({"eraser": "nowhere"}, "no direction or eraser"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(stethos.InputError, match=message):
        erase(rows=ROWS[:40], **options)
