"""The fastest exact float32 matrix product that this machine has.

torch multiplies through MKL, which leaves half of an AMD processor's AVX-512 rate unused. oneDNN,
which ships inside torch, does not. On an Intel processor it wins only on a few rows, as in a step
of generation. Its entry points are private, so they appear only here.
"""

import os
from functools import cache
from typing import Any

import torch
from torch import Tensor

_FEW_ROWS = range(3, 49)


@cache
def _onednn_is_right() -> bool:
    x = torch.arange(96, dtype=torch.float32).reshape(6, 16).sin()
    try:
        product = _onednn(x, pack(x, rows=6), None)
    except (AttributeError, RuntimeError, NotImplementedError):
        return False
    return torch.allclose(product, x @ x.T, atol=1e-5)


@cache
def _onednn_is_faster(few_rows: bool) -> bool:
    # Decided by processor and not by a race, so that two runs round alike.
    name = str(torch.cpu.get_capabilities().get("cpu_name", ""))
    return (few_rows or "AMD" in name) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def uses_onednn(tensor: Tensor, *, few_rows: bool = False) -> bool:
    """Whether products with this tensor go through oneDNN. STETHOS_ONEDNN=0 or 1 decides it."""
    if not (tensor.is_cpu and tensor.dtype == torch.float32) or tensor.is_sparse_csr:
        return False
    choice = os.environ.get("STETHOS_ONEDNN")
    return (choice == "1" if choice else _onednn_is_faster(few_rows)) and _onednn_is_right()


def pack(weight: Tensor, rows: int) -> Tensor:
    """A copy of the weight in oneDNN's own layout, for inputs of about so many rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), rows)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, steps: bool = False) -> Tensor:
    """x @ weight.T + bias, without gradients. The weight may be packed.

    `steps` says that it is one of many small steps through the same weights.
    """
    # oneDNN compiles a kernel for each new shape, which a small product does not repay.
    large = x.numel() * len(weight) >= 1 << 21
    few_rows = steps and x.shape[:-1].numel() in _FEW_ROWS
    if weight.is_mkldnn or (large and uses_onednn(x, few_rows=few_rows)):
        dense = weight.is_mkldnn or weight.is_contiguous() or weight.T.is_contiguous()
        return _onednn(x, weight if dense else weight.contiguous(), bias)
    return torch.nn.functional.linear(x, weight, bias)


class Multiplier:
    """Many products with one matrix, which is packed once where that is not too large."""

    def __init__(self, matrix: Tensor, rows: int = 32) -> None:
        packs = uses_onednn(matrix) and 1 << 16 <= matrix.numel() <= 1 << 26
        self._matrix = pack(matrix, rows) if packs else matrix

    def __call__(self, x: Tensor) -> Tensor:
        """x @ matrix.T"""
        if self._matrix.is_sparse_csr:
            return (self._matrix @ x.flatten(0, -2).T.contiguous()).T.reshape(*x.shape[:-1], -1)
        return linear(x, self._matrix)


class _Trainable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return linear(x, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = context.saved_tensors
        for_x, for_weight = context.needs_input_grad
        return (
            linear(gradient, weight.T) if for_x else None,
            linear(gradient.flatten(0, -2).T, x.flatten(0, -2).T) if for_weight else None,
        )


def trainable_linear(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight.T, with gradients."""
    return _Trainable.apply(x, weight)
