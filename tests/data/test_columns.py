import json

import numpy as np
import pytest

from stethos.data.columns import column, find_group, find_label, find_text, values
from stethos.data.table import Table
from stethos.errors import InputError

TEXTS = [f"This is sentence number {row}." for row in range(24)]
CLASSES = ["a", "b"] * 12
IDS = [str(row) for row in range(24)]
PAIRS = [row // 2 for row in range(24)]
CHATS = [[{"role": "user", "content": text}] for text in TEXTS]


def table(**columns):
    return Table("data.csv", columns)


def test_a_name_is_matched_loosely_but_an_exact_one_wins():
    assert column(table(Text=TEXTS), " TEXT ", "--text") == "Text"
    assert column(table(Text=TEXTS, text=TEXTS), "text", "--text") == "text"


def test_an_unknown_name_lists_the_columns_and_the_option():
    with pytest.raises(InputError, match=r"no column 'body'\. Set --text to one of 'a', 'b'"):
        find_text(table(a=TEXTS, b=CLASSES), "body")


@pytest.mark.parametrize(
    "texts",
    [
        TEXTS,
        CHATS,
        list(map(json.dumps, CHATS)),
        [[*text] for text in TEXTS],
        [f"w{n}" for n in IDS],
    ],
)
@pytest.mark.parametrize("labels", [CLASSES, [0, 1] * 12, [f"{row},5E-01" for row in IDS]])
def test_text_and_label_are_found_by_content(texts, labels):
    data = table(n=IDS, first=labels, second=texts)
    assert find_text(data, None) == "second"
    assert find_label(data, None, besides=["second"]) == "first"


def test_names_decide_before_content():
    data = table(note=TEXTS, Prompt=TEXTS, category=CLASSES, Label=CLASSES)
    assert (find_text(data, None), find_label(data, None)) == ("Prompt", "Label")


def test_labels_are_found_in_a_long_file_where_they_alternate():
    data = table(a=[f"Sentence number {row}." for row in range(2000)], b=["x", "y"] * 1000)
    assert find_label(data, None, besides=["a"]) == "b"


def test_no_guess_is_made_between_equals():
    data = table(good=TEXTS, bad=TEXTS, kind=CLASSES, side=CLASSES)
    with pytest.raises(InputError, match=r"--text to one of 'good', 'bad'\.$"):
        find_text(data, None)
    with pytest.raises(InputError, match=r"--label to one of 'kind', 'side'\.$"):
        find_label(data, None)


def test_a_column_in_use_is_no_label_in_whatever_case_it_was_named():
    data = table(Name=PAIRS, Gender=CLASSES)
    assert find_label(data, None, besides=["name"]) == "Gender"


def test_a_table_of_texts_alone_has_no_labels():
    with pytest.raises(InputError, match="only the column 'text'"):
        find_label(table(text=TEXTS), None, besides=["text"])


def test_groups_are_found_only_where_obvious():
    data = table(text=TEXTS, Subject=PAIRS, other=PAIRS)
    assert find_group(data, None) == "Subject"
    assert find_group(data, "OTHER") == "other"
    assert find_group(data, "None") is None
    assert find_group(data, None, besides=["Subject"]) is None
    assert find_group(table(pair=PAIRS, topic=PAIRS), None) == "topic"
    assert find_group(table(pair=PAIRS, topic=CLASSES), None) == "pair"


@pytest.mark.parametrize("write", [json.dumps, repr, lambda cell: str(np.array(cell))])
@pytest.mark.parametrize(
    "cells", [[["It's", "a b", '"'], ["7", "[x]"]], [[1, -2], [30, 4]], [CHATS[0] * 2]]
)
def test_lists_written_as_text_are_parsed(write, cells):
    assert values(table(a=[*map(write, cells), ""]), "a") == [*cells, None]


@pytest.mark.parametrize(
    "cells", [["[1]", "See [1]."], ["[laughs]", "[sighs]"], ["[1] Smith"], ["[1, ...]"], ["", " "]]
)
def test_ordinary_text_is_never_parsed(cells):
    assert values(table(a=cells), "a") == cells
