"""Groups, folds that keep them whole, and control labels that keep their structure."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stethos.data.ragged import Integers

FOLDS = 5


def numbered(keys: Iterable[Hashable]) -> Integers:
    """Equal keys get equal numbers, counted from 0."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)


def merged(first: Integers, second: Integers) -> Integers:
    """Groups in which rows are together if either grouping joins them."""
    if second.max() + 1 == len(second):
        return first
    if first.max() + 1 == len(first):
        return second
    from scipy.sparse import coo_array, csgraph

    size = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][first].astype(np.int64)


def deal_folds(labels: NDArray[Any], groups: Integers, random: np.random.Generator) -> Integers:
    """Each row's fold. Like groups are dealt round in turn, so the folds come out alike."""
    sizes = np.bincount(groups)
    if np.issubdtype(labels.dtype, np.floating):
        ranks = np.argsort(np.argsort(np.bincount(groups, labels) / sizes))
        kinds = [ranks * min(10, max(1, len(sizes) // FOLDS)) // len(sizes)]
    else:
        rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
        rarest = np.full(len(sizes), rarity.max())
        np.minimum.at(rarest, groups, rarity)
        kinds = [np.round(4 * np.bincount(groups, rarity == rarest[groups]) / sizes), rarest]
    order = np.lexsort([random.random(len(sizes)), np.log2(sizes).round(), *kinds])
    folds = np.empty(len(sizes), dtype=np.int64)
    folds[order] = np.arange(len(sizes)) % FOLDS
    return folds[groups]


def permuted(labels: NDArray[Any], groups: Integers, random: np.random.Generator) -> NDArray[Any]:
    """Labels shuffled within each mixed group, and among the groups that have one label each."""
    order = np.argsort(groups, kind="stable")
    shuffled = np.empty_like(labels)
    shuffled[order] = labels[np.lexsort([random.random(len(labels)), groups])]
    own = labels[np.unique(groups, return_index=True)[1]]
    pure = np.bincount(groups, labels != own[groups]) == 0
    own[pure] = random.permutation(own[pure])
    return np.where(pure[groups], own[groups], shuffled)


def by_type(labels: NDArray[Any], types: Integers, random: np.random.Generator) -> NDArray[Any]:
    """Hewitt and Liang's control task: each type has one label, drawn from the real ones."""
    return random.choice(labels, types.max() + 1)[types]


def shares(groups: Integers, random: np.random.Generator) -> NDArray[np.float64]:
    """With the groups in a random order, the share of rows that come before each row's group."""
    order = random.permutation(groups.max() + 1)
    sizes = np.bincount(groups)[order]
    return ((np.cumsum(sizes) - sizes) / len(groups))[np.argsort(order)][groups]
