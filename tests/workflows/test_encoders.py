import json

import numpy as np
import pytest
import tiny
import torch
import transformers

import stethos
from stethos.workflows.embedding import Embedder
from stethos.workflows.entailment import Entailer

TEXTS = ["the cat", "a good dog runs in the city of paris", "rome"]


def sentence_model(folder, pooling, *steps):
    tiny.saved(folder, "bert")
    modules = [{"type": f"models.{step}", "path": step} for step in ("Pooling", *steps)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling" / "config.json").write_text(json.dumps(pooling))
    return str(folder)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "include_prompt": True}, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}, lambda s: s[0]),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode": "max"}, lambda states: states.amax(0)),
    ],
)
def test_an_embedder_pools_as_its_configuration_says(tmp_path, pooling, pool):
    network, tokenizer = tiny.network("bert"), tiny.tokenizer("bert")
    alone = [pool(tiny.plain_states(network, tokenizer.encode(text))[-1]) for text in TEXTS]
    expected = [float(torch.cosine_similarity(alone[0], other, dim=0)) for other in alone]
    embedder = Embedder(sentence_model(tmp_path, pooling), cache=False)
    assert embedder.cosines([(TEXTS[0], t) for t in TEXTS]) == pytest.approx(expected, abs=1e-4)


def test_a_step_that_would_be_skipped_is_refused(tmp_path):
    with pytest.raises(stethos.InputError, match="Dense"):
        Embedder(sentence_model(tmp_path, {}, "Dense"), cache=False)


def test_an_entailer_finds_its_classes_by_name_and_reads_all_of_a_long_premise():
    config, tokenizer = tiny.network("bert").config, tiny.tokenizer("bert")
    config.id2label = {0: "CONTRADICTION", 1: "neutral", 2: "ENTAILMENT"}
    network = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    entailer = Entailer(stethos.load(network, tokenizer=tokenizer), cache=True)
    pairs = [(TEXTS[1], TEXTS[0]), (TEXTS[2], TEXTS[1])]
    with torch.no_grad():
        alone = [network(**tokenizer(*pair, return_tensors="pt")).logits[0] for pair in pairs]
    expected = torch.stack(alone).softmax(1)[:, [2, 0]].numpy()
    assert np.array(entailer.probabilities(pairs)) == pytest.approx(expected, abs=1e-4)

    stretches = entailer._stretches("rome " + "cat " * 900 + "paris")
    assert (stretches[0][:4], stretches[-1][-5:]) == ("rome", "paris")
    assert max(len(tokenizer.encode(stretch)) for stretch in stretches) < 400


def test_a_model_without_those_classes_is_no_entailer():
    with pytest.raises(stethos.InputError, match="no classes named entailment"):
        Entailer(tiny.model("bert"), cache=False)
