import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stethos.data.labels import parse_labels
from stethos.errors import InputError


def where(row):
    return f"row {row + 2}"


@pytest.mark.parametrize(
    ("cells", "classes", "codes"),
    [
        (["yes", "no", " Yes ", "yes"], ("no", "yes"), [1, 0, 1, 1]),
        ([True, False], ("False", "True"), [1, 0]),
        (["1.0", 0, 1, "-0,0"], ("0", "1"), [1, 0, 1, 0]),
        ([True, 0, "1", "no"], ("0", "True"), [1, 0, 1, 0]),
        (np.array([1, -1]), ("-1", "1"), [1, 0]),
        ([1, 2], ("2", "1"), [1, 0]),
        (["true", "unknown"], ("unknown", "true"), [1, 0]),
        (["NA", "None", "TRUE"], ("NA", "None", "TRUE"), [0, 1, 2]),
        (["10", "1", "2"], ("1", "2", "10"), [2, 0, 1]),
        (["Pear", "apple"], ("apple", "Pear"), [1, 0]),
    ],
)
def test_classes_are_merged_and_ordered(cells, classes, codes):
    labels = parse_labels(cells, where)
    assert (labels.classes, labels.values.tolist(), labels.numeric) == (classes, codes, False)
    assert labels.values.dtype == np.int64
    assert labels.like(cells, where).values.tolist() == codes


@pytest.mark.parametrize(
    ("cells", "positive", "last"),
    [(["ham", "spam"], " HAM", "ham"), ([0, 1, 2], "0.0", "0"), ([0, 1], "false", "0")],
)
def test_the_named_positive_class_is_last(cells, positive, last):
    labels = parse_labels(cells, where, positive=positive)
    assert labels.classes[-1] == last
    assert labels.values[0] == len(cells) - 1


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0.5", "−2", "1E-3"], [0.5, -2, 0.001]),
        (["0,5", "1,250", "1.000,5"], [0.5, 1.25, 1000.5]),
        (["0.5", "1,250", "1 000"], [0.5, 1250, 1000]),
        (list(range(21)), list(range(21))),
    ],
)
def test_quantities_are_numeric(cells, numbers):
    labels = parse_labels(cells, where)
    assert (labels.classes, labels.values.tolist(), labels.numeric) == ((), numbers, True)
    assert labels.values.dtype == np.float64


def test_the_caller_can_decide_what_is_numeric():
    assert parse_labels([1, 5], where, numeric=True).values.tolist() == [1.0, 5.0]
    assert parse_labels(["0,50", 1.5], where, numeric=False).classes == ("0.5", "1.5")


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["a", " ", "b"], {}, "row 3 is empty"),
        ([1, 0, None], {}, "row 4 is empty"),
        ([1.0, float("nan")], {}, "row 3 is empty"),
        ([["a"], ["b"]], {}, "row 2 holds several"),
        (["Yes", "yes "], {}, "Every label is 'Yes'"),
        ([f"c{n}" for n in range(1001)], {}, "1,001 classes"),
        (["a", "b"], {"positive": "c"}, "--positive to one of 'a', 'b'"),
        ([1, 2], {"positive": "1", "numeric": True}, "no positive class"),
        (["0.5", "n/a", "1.5"], {}, "'n/a' in row 3 is not a number"),
        (["0.5", "1e999"], {}, "row 3 is not a number"),
        (["12", "1,234"], {}, "'1,234' in row 3 could mark decimals or thousands"),
    ],
)
def test_bad_labels_are_refused(cells, options, cause):
    with pytest.raises(InputError, match=cause):
        parse_labels(cells, where, **options)


def test_another_file_is_coded_by_the_same_classes():
    labels = parse_labels([0, 1], where, positive="0")
    assert labels.like(["0.0", "0"], where).values.tolist() == [1, 1]
    assert labels.like(["TRUE", "no"], where).values.tolist() == [0, 1]
    with pytest.raises(InputError, match="'2' in row 3 is not a class"):
        labels.like([1, 2], where)
    assert parse_labels([0.5, 1], where).like(["3"], where).values.tolist() == [3.0]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, unique=True))
def test_floats_come_back_exactly(numbers):
    assert parse_labels(numbers, where, numeric=True).values.tolist() == numbers
