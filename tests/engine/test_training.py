from copy import deepcopy

import numpy as np
import pytest
import tiny
import torch

from stethos.data.ragged import Ragged
from stethos.engine.training import Recipe, Tuner, joined
from stethos.errors import InputError

BATCHES = [np.arange(0, 30), np.arange(20, 60), np.arange(60)]


def samples(model):
    return [[0, *model.tokenizer(text)["input_ids"]] for text in tiny.sentences(60, longest=5)]


def plain_losses(network, rows, last_only=False):
    """Padded batches and the model's own loss."""
    optimiser, losses = torch.optim.AdamW(network.parameters(), 1e-2, weight_decay=0), []
    for step, batch in enumerate(BATCHES):
        optimiser.param_groups[0]["lr"] = 1e-2 * (1 - step / len(BATCHES))
        wanted = [rows[k] for k in batch]
        ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, wanted)], True, -100)
        ends = torch.tensor([len(row) - 1 for row in wanted])[:, None]
        labels = ids.where(torch.arange(ids.shape[1]) == ends, -100) if last_only else ids
        loss = network(ids.clamp(min=0), labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2", "mixtral", "bloom"])
def test_losses_are_those_of_a_plain_loop(architecture):
    model = tiny.model(architecture)
    rows = samples(model)
    found = Tuner(model, Recipe(1e-2), 0).train(Ragged.of(rows), BATCHES)
    np.testing.assert_allclose(found, plain_losses(deepcopy(model.network), rows), rtol=2e-4)


def test_a_repeated_text_counts_each_time():
    model = tiny.model()
    rows = samples(model)[:3] * 20
    found = Tuner(model, Recipe(1e-2), 0).train(Ragged.of(rows), BATCHES)
    np.testing.assert_allclose(found, plain_losses(deepcopy(model.network), rows), rtol=2e-4)


def test_a_batch_too_large_for_one_pass_gives_the_same_step(monkeypatch):
    monkeypatch.setenv("STETHOS_ONEDNN", "1")
    model = tiny.model("llama", intermediate_size=2048)
    rows, tuner = samples(model), Tuner(model, Recipe(1e-2), 0)

    def limit(_, inputs):
        if inputs[0].numel() > 40:
            raise torch.OutOfMemoryError

    tuner.model.network.get_input_embeddings().register_forward_pre_hook(limit)
    tuner.seconds_for(Ragged.of(rows))  # leaves no gradient behind
    found = tuner.train(Ragged.of(rows), BATCHES, last_only=True)
    np.testing.assert_allclose(found, plain_losses(model.network, rows, True), rtol=1e-3)


@pytest.mark.parametrize(
    ("recipe", "moves"),
    [
        (Recipe(1e-2, "adafactor"), lambda name: True),
        (Recipe(1e-2, embeddings=False), lambda name: "embed" not in name and "head" not in name),
        (Recipe(1e-2, lora=2), lambda name: "lora" in name),
    ],
)
def test_only_the_recipes_weights_move(recipe, moves):
    model = tiny.model("llama")
    tuner = Tuner(model, recipe, 0)
    before = deepcopy(tuner.model.network.state_dict())
    tuner.train(Ragged.of(samples(model)), BATCHES)
    for name, weight in tuner.model.network.state_dict().items():
        assert torch.equal(weight, before[name]) != moves(name), name


def test_ranks_with_no_place_to_meet_are_told_so(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(InputError, match="MASTER_ADDR"), joined():
        pass
