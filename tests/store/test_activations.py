import json

import numpy as np
import pytest
import tiny
import torch
from safetensors.numpy import load_file, save_file

import stethos
from stethos import Activations


def test_other_tools_read_a_tensor_for_each_layer(tmp_path):
    data = {"tokens": [["a", "cat"], ["Hi"]], "note": [{"k": 1}, None]}
    captured = stethos.capture(tiny.model(), data, layers=[1, -1], out=tmp_path)
    tensors = load_file(tmp_path / "activations.safetensors")
    assert np.array_equal(tensors["layer_3"], captured.values[:, 1])
    assert (tensors["rows"].tolist(), tensors["words"].tolist()) == ([0, 0, 1], [0, 1, 0])
    again = Activations.load(tmp_path)
    assert torch.equal(again.values, captured.values)
    assert (again.to_dict(), again.origin.table.columns) == (captured.to_dict(), data)


@pytest.mark.parametrize("convert", [np.float16, np.float64, torch.tensor, np.ndarray.tolist])
def test_any_array_will_do(convert):
    array = np.arange(24.0).reshape(2, 3, 4)
    layer = Activations(convert(array), layers=[2, 4, 6]).layer(4)
    assert torch.equal(layer, torch.tensor(array[:, 1], dtype=torch.float32))


def test_a_npy_file_is_read_without_pickle(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3, 4)))
    assert Activations.load(tmp_path / "a.npy").layers == [0, 1, 2]
    np.save(tmp_path / "b.npy", np.array([{}], dtype=object))
    with pytest.raises(stethos.InputError, match="does not hold activations"):
        Activations.load(tmp_path / "b.npy")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [(None, "does not hold"), ({"stethos": json.dumps({"format": 99})}, "format 99.*Upgrade")],
)
def test_a_foreign_or_newer_file_is_neither_read_nor_replaced(tmp_path, metadata, message):
    path = tmp_path / "activations.safetensors"
    save_file({"mine": np.ones(3)}, path, metadata)
    with pytest.raises(stethos.InputError, match=message):
        Activations.load(tmp_path)
    with pytest.raises(stethos.InputError, match="will not be replaced"):
        stethos.capture(tiny.model(), ["a cat"], out=tmp_path)
    assert list(load_file(path)) == ["mine"]


def test_a_file_replaced_while_it_is_open_is_not_read_as_the_old_one(tmp_path):
    Activations(np.zeros((2, 1, 2))).save(tmp_path)
    opened = Activations.load(tmp_path)
    Activations(np.ones((2, 1, 2))).save(tmp_path)
    with pytest.raises(stethos.InputError, match="has changed"):
        opened.layer(0)
