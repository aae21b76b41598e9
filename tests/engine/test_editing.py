import pytest
import tiny
import torch
from safetensors.torch import save_file

import stethos
from stethos.engine.fingerprint import fingerprint
from stethos.store import directions
from stethos.store.directions import Direction, FittedEraser, load_fitted

VECTOR = 3 * torch.randn(32, generator=torch.Generator().manual_seed(0))


def direction(model, layer=2):
    return Direction(model=model.name, fingerprint=fingerprint(model), layer=layer, vector=VECTOR)


def hooks(network):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in network.modules())


@pytest.mark.parametrize("architecture", ["gpt2", "bert", "albert", "t5"])
@pytest.mark.parametrize("layer", [0, 2])
def test_a_vector_is_added_at_its_layer_and_not_at_a_decoders_start(architecture, layer):
    model, ids = tiny.model(architecture), [7, 8, 9, 10]
    clean = tiny.plain_states(model.network, ids)
    with stethos.edit(model, add=VECTOR, strength=2, layer=layer) as network:
        for _ in range(2):
            change = tiny.plain_states(network, ids) - clean
    expected = 2 * VECTOR.repeat(4, 1)
    expected[0] *= not model.causal
    torch.testing.assert_close(change[layer], expected)
    assert not change[:layer].any()
    assert torch.equal(tiny.plain_states(model.network, ids), clean)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "opt", "mamba"])
@pytest.mark.parametrize("positions", ["all", "last"])
def test_generation_in_a_padded_batch_equals_whole_passes(architecture, positions):
    model, prompts = tiny.model(architecture), [[5, 6, 7, 8], [9, 10]]
    ids = torch.tensor([[5, 6, 7, 8], [0, 0, 9, 10]])
    with stethos.edit(
        model.network, add=VECTOR, layer=1, positions=positions, tokenizer=model.tokenizer
    ):
        found = model.network.generate(
            ids,
            attention_mask=(ids > 0).long(),
            max_new_tokens=3,
            min_new_tokens=3,
            output_logits=True,
            return_dict_in_generate=True,
        )
    block = next(m for m in model.network.modules() if isinstance(m, torch.nn.ModuleList))[0]
    for row, prompt in enumerate(prompts):
        whole = torch.tensor([prompt + found.sequences[row, 4:-1].tolist()])
        edited = torch.arange(whole.shape[1]) >= (1 if positions == "all" else len(prompt) - 1)
        with block.register_forward_hook(lambda _, __, out, at=edited: out + at[:, None] * VECTOR):
            expected = model.network(whole).logits[0, -3:]
        torch.testing.assert_close(torch.stack(found.logits)[:, row], expected, atol=1e-3, rtol=0)


def test_no_hook_is_left_after_an_exception():
    model = tiny.model()
    before = hooks(model.network)
    with (
        pytest.raises(ZeroDivisionError),
        stethos.edit(model, erase=VECTOR, layer=1),
        stethos.edit(model, lambda states: 1 / 0, layer=2) as network,
    ):
        network(torch.tensor([[1, 2]]))
    assert hooks(model.network) == before


def test_gradients_pass_through_an_edit():
    vector = VECTOR.clone().requires_grad_()
    with stethos.edit(tiny.model(), lambda states: states + vector, layer=1) as network:
        network(torch.tensor([[1, 2]])).logits[0, -1, 0].backward()
    assert vector.grad.norm() > 0


def test_capture_sees_an_edit_and_the_cache_does_not_keep_it(tmp_path):
    model, texts = stethos.load(tiny.saved(tmp_path)), tiny.sentences(8)
    clean = stethos.capture(model, texts).values
    with stethos.edit(model, add=direction(model)):
        edited = stethos.capture(model, texts).values
    torch.testing.assert_close(edited[:, 2], clean[:, 2] + VECTOR)
    torch.testing.assert_close(stethos.capture(model, texts).values, clean)
    with (
        pytest.raises(stethos.InputError, match="positions='all'"),
        stethos.edit(model, add=VECTOR, layer=1, positions="last"),
    ):
        stethos.capture(model, texts)


def test_a_saved_direction_is_refused_on_another_model_or_layer(tmp_path):
    model = tiny.model()
    direction(model).save(tmp_path)
    with stethos.edit(model, erase=tmp_path) as network:
        along = tiny.plain_states(network, [4, 5, 6])[2, 1:] @ VECTOR
    assert along.abs().max() < 1e-3
    for other, place, message in [
        (tiny.model(seed=1), {}, "same weights"),
        (model, {"layer": 1}, "elsewhere"),
    ]:
        with (
            pytest.raises(stethos.InputError, match=message),
            stethos.edit(other, add=tmp_path, **place),
        ):
            pass


def test_files_come_back_whole_or_are_refused(tmp_path, monkeypatch):
    parts = {3: (torch.rand(32, 2), torch.rand(2, 32), VECTOR)}
    path = FittedEraser(model="m", fingerprint="f", site="mlp", parts=parts).save(tmp_path / "e")
    found = load_fitted(path)
    assert (found.site, found.fingerprint) == ("mlp", "f")
    torch.testing.assert_close(found.parts, parts)
    save_file({"weight": VECTOR}, tmp_path / "theirs")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-9])
    for name in ("theirs", "cut"):
        with pytest.raises(stethos.InputError, match="damaged"):
            load_fitted(tmp_path / name)
    with pytest.raises(stethos.InputError, match="in the way"):
        found.save(tmp_path / "theirs")
    monkeypatch.setattr(directions, "FORMAT", 0)
    with pytest.raises(stethos.InputError, match="newer"):
        load_fitted(path)
