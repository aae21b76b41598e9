import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stethos.data import splits

rows = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1, max_size=120)


def unpacked(pairs):
    labels, groups = zip(*pairs, strict=True)
    return splits.numbered(labels), splits.numbered(groups), np.random.default_rng(0)


@given(rows, st.booleans())
def test_a_group_is_in_one_fold_and_folds_have_equally_many(pairs, numeric):
    labels, groups, random = unpacked(pairs)
    folds = splits.deal_folds(labels * 1.0 if numeric else labels, groups, random)
    placed = dict(zip(groups, folds, strict=True))
    assert [placed[group] for group in groups] == folds.tolist()
    assert np.ptp(np.bincount(list(placed.values()), minlength=splits.FOLDS)) <= 1


@given(st.lists(st.integers(0, 3), min_size=1, max_size=120))
def test_each_class_is_spread_evenly(classes):
    labels = splits.numbered(classes)
    folds = splits.deal_folds(labels, np.arange(len(labels)), np.random.default_rng(0))
    for label in set(labels):
        assert np.ptp(np.bincount(folds[labels == label], minlength=splits.FOLDS)) <= 1


@given(rows)
def test_permuted_labels_keep_the_groups_structure(pairs):
    labels, groups, random = unpacked(pairs)

    def structure(values):
        held = [sorted(values[groups == group]) for group in range(groups.max() + 1)]
        mixed = [each if len(set(each)) > 1 else None for each in held]
        return mixed, sorted(each[0] for each in held if len(set(each)) == 1)

    assert structure(splits.permuted(labels, groups, random)) == structure(labels)


def test_permuted_labels_say_nothing_of_the_real_ones():
    labels, random = np.arange(2000) % 2, np.random.default_rng(0)
    for groups in (np.arange(2000), np.arange(2000) // 2, np.arange(2000) % 500):
        assert 0.44 < (splits.permuted(labels, groups, random) == labels).mean() < 0.56


@given(rows)
def test_merged_groups_are_the_smallest_that_hold_both(pairs):
    first, second, _ = unpacked(pairs)
    linked = (first[:, None] == first) | (second[:, None] == second)
    for _ in range(7):
        linked = linked @ linked
    found = splits.merged(first, second)
    assert np.array_equal(found[:, None] == found, linked)
