"""Room for a job's states, a layer at a time: in memory, or in a temporary file when large."""

import os
import tempfile
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers
from stethos.errors import InputError
from stethos.store import room


class States:
    """states[k] is the k-th layer's [rows, width] float32 tensor."""

    def __init__(self, rows: int, widths: Sequence[int]) -> None:
        self._rows, self._widths = rows, list(widths)
        size = rows * sum(widths)
        self._memory = self._file = None
        if not room.spills(rows, widths):
            self._memory = torch.from_numpy(np.empty(size, np.float32))  # numpy uses huge pages
            return
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        try:
            self._file.truncate(4 * size)
            if hasattr(os, "posix_fallocate"):  # or a full disk would kill the process mid-write
                os.posix_fallocate(self._file.fileno(), 0, 4 * size)
        except OSError:
            self._file.close()
            raise room.no_disk(4 * size) from None

    def __len__(self) -> int:
        return len(self._widths)

    def __getitem__(self, index: int) -> Tensor:
        width = self._widths[index]
        return self._stretch(sum(self._widths[:index]), width).view(self._rows, width)

    def stacked(self) -> Tensor:
        """[layers, rows, width], without a copy."""
        return self._stretch(0, sum(self._widths)).view(len(self), self._rows, -1)

    def write(self, rows: Integers, layers: Sequence[Tensor]) -> None:
        places = torch.from_numpy(rows)
        for index, states in enumerate(layers):
            self[index].index_copy_(0, places, states.to("cpu", torch.float32))

    def _stretch(self, first_column: int, columns: int) -> Tensor:
        start, size = first_column * self._rows, columns * self._rows
        if self._file is None:
            return self._memory[start : start + size]  # type: ignore[index]
        # Mapped anew each time, so that only the layers in use count as this process's memory.
        return torch.from_numpy(np.memmap(self._file, np.float32, "r+", 4 * start, size))


def chosen_layers(available: Sequence[int], layers: Sequence[int]) -> list[int]:
    """The layers asked for, in order. Negative numbers count back from the last."""
    wanted = {layer + available[-1] + 1 if layer < 0 else layer for layer in layers}
    if not wanted or not wanted <= set(available):
        whole = list(available) == list(range(available[0], available[-1] + 1))
        known = f"{available[0]} to {available[-1]}" if whole else list(available)
        raise InputError(f"The layers here are {known}, so --layers cannot be {list(layers)}.")
    return [layer for layer in available if layer in wanted]
