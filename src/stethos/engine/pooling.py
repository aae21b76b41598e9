"""Pooling states as they are computed."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Ragged
from stethos.engine.batches import Batch


class Pooling:
    """Means over nodes, taken inside the hooks so that no other token's state is held."""

    def __init__(self, nodes: Ragged) -> None:
        self.nodes, self.owners = nodes, nodes.owners
        self.means: dict[int, Tensor] = {}

    def reader(self, batch: Batch) -> Callable[[int, Tensor], None]:
        inside = np.flatnonzero((self.nodes.items >= batch.start) & (self.nodes.items < batch.stop))
        owners = self.owners[inside]
        arrays = self.nodes.items[inside] - batch.start, *np.unique(owners, return_index=True)
        weights = 1 / self.nodes.lengths[owners].astype(np.float32)
        indices = [torch.from_numpy(a).to(batch.ids.device) for a in (*arrays, weights)]
        single = len(self.owners) == len(self.nodes)

        def read(index: int, states: Tensor) -> None:
            nodes, rows, firsts, shares = (tensor.to(states.device) for tensor in indices)
            if index not in self.means:
                shape = len(self.nodes), states.shape[1]
                self.means[index] = states.new_zeros(shape, dtype=torch.float32)
            if single:
                self.means[index].index_copy_(0, rows, states.index_select(0, nodes).float())
            else:
                sums = torch.nn.functional.embedding_bag(
                    nodes, states.float(), firsts, mode="sum", per_sample_weights=shares
                )
                self.means[index].index_add_(0, rows, sums)

        return read
