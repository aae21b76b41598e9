import peft
import pytest
import tiny
import torch
from torch import nn

import stethos

TEXTS = tiny.sentences(6)


def values(model, data=TEXTS, **options):
    return stethos.capture(model, data, cache=False, **options).values


@pytest.mark.parametrize(
    "architecture", ["gpt2", "llama", "gpt_neox", "phi3", "opt", "mixtral", "t5"]
)
def test_attention_and_mlp_add_up_to_what_the_block_adds(architecture):
    model = tiny.model(architecture)
    added = values(model, site="attention") + values(model, site="mlp")
    assert tiny.relative_error(added, values(model).diff(dim=1)) < 1e-4


def test_berts_attention_and_mlp_are_read_before_their_norms():
    model = tiny.model("bert")
    block = model.network.bert.encoder.layer[0]
    states, attention, mlp = (
        values(model, site=s, pool="last") for s in ("block", "attention", "mlp")
    )
    middle = block.attention.output.LayerNorm(states[:, 0] + attention[:, 0])
    assert torch.allclose(block.output.LayerNorm(middle + mlp[:, 0]), states[:, 1], atol=1e-4)


def test_heads_are_what_the_output_projection_takes():
    model = tiny.model("llama")
    heads = stethos.capture(model, TEXTS, site="heads")
    projected = model.network.model.layers[1].self_attn.o_proj(heads.layer(2))
    assert (heads.layers, heads.origin.heads) == ([1, 2, 3], 4)
    assert torch.allclose(projected, values(model, site="attention")[:, 1], atol=1e-5)


def test_a_module_is_named_within_each_block_or_in_full():
    model = tiny.model()
    each = values(model, site="mlp.c_fc")
    assert each.shape == (6, 3, 128)
    assert torch.equal(values(model, site="transformer.h.*.mlp.c_fc"), each)
    two = stethos.capture(model, TEXTS, site="ln_f, h.1.mlp.c_fc")
    assert torch.equal(two.layer(1), each[:, 1])  # numbered in the order in which they run
    assert two.layer(2).shape == (6, 32)
    with pytest.raises(stethos.InputError, match=r"no module is called 'mlp\.fc'.*mlp\.c_fc"):
        values(model, site="mlp.fc")


def test_t5s_decoder_is_read_at_its_first_step():
    model = tiny.model("t5")
    found = values(model, blocks="decoder.block")
    for text, states in zip(TEXTS, found, strict=True):
        ids = torch.tensor([model.tokenizer(text)["input_ids"]])
        output = model.network(ids, decoder_input_ids=ids[:, :1] * 0, output_hidden_states=True)
        assert torch.allclose(states[2], output.decoder_hidden_states[2][0, 0], atol=1e-4)


def test_unclear_blocks_are_listed_with_the_option_that_picks_one():
    model = tiny.model()
    body = model.network.transformer
    body.spare = nn.ModuleList(nn.Sequential(nn.Linear(2, 2)) for _ in range(3))
    with pytest.raises(stethos.InputError, match="--blocks from: h, spare"):
        values(model)
    assert values(model, blocks="h").shape == (6, 4, 32)


def test_an_adapter_is_loaded_from_its_folder(tmp_path):
    base = tiny.saved(tmp_path / "base", "llama")
    lora = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(stethos.load(base, device="cpu").network, lora)
    adapted.save_pretrained(tmp_path / "adapter")
    found, attention = values(tmp_path / "adapter"), values(tmp_path / "adapter", site="attention")
    merged = stethos.load(adapted.merge_and_unload(), tokenizer=tiny.tokenizer())
    assert tiny.relative_error(found, tiny.plain_capture(merged, TEXTS)) < 1e-4
    assert tiny.relative_error(attention, values(merged, site="attention")) < 1e-4
    assert tiny.relative_error(found, values(base)) > 0.01


def test_any_network_on_tensors_is_read_layer_by_layer():
    torch.manual_seed(0)
    parts = nn.Conv2d(1, 5, 3), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten(), nn.Linear(20, 3)
    network, images = nn.Sequential(*parts), torch.randn(7, 1, 4, 4)
    found = stethos.capture(network, images)
    assert found.layers == [0, 1, 2, 3, 4, 5]
    assert network.training
    assert torch.allclose(found.layer(1), parts[0](images).mean((2, 3)), atol=1e-6)
    assert torch.allclose(found.layer(5), network.eval()(images), atol=1e-6)
    assert stethos.capture(network, images, site="0", pool="all").values.shape == (7, 1, 20)
    with pytest.raises(stethos.InputError, match="differ in width"):
        _ = found.values
    with pytest.raises(stethos.InputError, match="refused its input"):
        stethos.capture(network, images[:, :, :2])
