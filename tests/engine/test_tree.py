import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from stethos.data.ragged import Ragged
from stethos.engine.attention import Tiles
from stethos.engine.tree import PrefixTree

tokens = st.sampled_from([0, 1, 256, 70_000])
lists = st.lists(st.lists(tokens, min_size=1, max_size=12), min_size=1, max_size=25)


def prefixes(tree, sequences):
    return {
        node: tuple(sequence[: end + 1])
        for row, sequence in enumerate(sequences)
        for end, node in enumerate(tree.paths[row].tolist())
    }


@given(lists)
def test_there_is_one_node_for_each_prefix(sequences):
    tree = PrefixTree.of(Ragged.of(sequences))
    named = prefixes(tree, sequences)
    every = {tuple(s[: end + 1]) for s in sequences for end in range(len(s))}
    assert len(tree) == len(named) == len(every)
    assert set(named.values()) == every
    for node, prefix in named.items():
        assert (tree.tokens[node], tree.depths[node]) == (prefix[-1], len(prefix) - 1)
        below = {other for other in named if named[other][: len(prefix)] == prefix}
        assert below == set(range(node, tree.ends[node]))


@given(lists, st.integers(1, 70))
def test_each_node_attends_to_its_own_path_and_nothing_else(sequences, stretch):
    tree = PrefixTree.of(Ragged.of(sequences))
    named, kept = prefixes(tree, sequences), np.array([], dtype=int)
    for start in range(0, len(tree), stretch):
        stop = min(start + stretch, len(tree))
        tiles = Tiles.of(tree, start, stop, torch.empty(0))
        keys = np.concatenate([kept, np.arange(start, stop)])
        for queries, columns, mask in zip(tiles.queries, tiles.keys, tiles.mask[:, 0], strict=True):
            for query, row in zip(queries.tolist(), mask, strict=True):
                path = named[start + query]
                seen = [named[key] for key in keys[columns[row == 0].numpy()]]
                assert seen == [path[: end + 1] for end in range(len(path))]
        kept = keys[tiles.kept.numpy()]
