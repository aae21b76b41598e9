from collections import Counter

import pytest

from stethos.data.read import read_table
from stethos.errors import InputError


def test_each_city_is_once_true_and_once_false():
    columns = read_table("example:cities").columns
    assert set(Counter(zip(columns["subject"], columns["label"], strict=True)).values()) == {1}
    assert len(set(columns["text"])) == 2 * len(set(columns["subject"])) > 600
    assert columns["label"][columns["text"].index("The city of Lyon is in France.")] == 1


def test_no_word_gives_the_label_away():
    columns = read_table("example:cities").columns
    words = {0: Counter(), 1: Counter()}
    for text, label in zip(columns["text"], columns["label"], strict=True):
        words[label].update(text.split())
    assert words[0] == words[1]


def test_the_negated_set_is_the_twin_with_flipped_labels():
    plain, twin = (read_table(f"example:{name}").columns for name in ("cities", "cities-negated"))
    assert twin["text"] == [text.replace(" is in ", " is not in ") for text in plain["text"]]
    assert (twin["text"], twin["negated"]) == (plain["negated"], plain["text"])
    assert twin["label"] == [1 - label for label in plain["label"]]
    assert twin["subject"] == plain["subject"]


def test_an_unknown_example_lists_the_known():
    with pytest.raises(InputError, match="example:cities, example:cities-negated"):
        read_table("example:towns")
