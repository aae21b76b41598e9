import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stethos.data.delimited import read_delimited
from stethos.data.read import read_table
from stethos.errors import InputError

TEXTS = [
    "The kettle is on.",
    "Yes, it rained, didn't it?",
    "Tea came first; cake came later.",
    'She wrote "soon" twice.',
    "#2 on my list",
    "Nobody saw the fox.",
]
LABELS = ["pos", "neg"] * 3
CLEAN = {"text": TEXTS, "label": LABELS}
ROWS = [["text", "label"], *map(list, zip(TEXTS, LABELS, strict=True))]


def written(rows=ROWS, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def read(text):
    return read_delimited(text, "data.csv")


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_any_dialect_gives_the_clean_table_and_no_note(separator, ending, quoting):
    table = read(written(delimiter=separator, lineterminator=ending, quoting=quoting))
    assert table.columns == CLEAN
    assert table.notes == ()


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Spring survey\n" + written(), "1 title row"),
        ("Spring survey,\n,\n" + written(), "1 title row"),
        ("Survey, spring 2024\nExported by,Ana\n" + written(), "2 title rows"),
        (written([*ROWS[:3], [], ["", " "], *ROWS[3:]]), "2 blank rows"),
        (written(ROWS[:4]) + "\ufeff" + written([ROWS[0], *ROWS[4:]]), "1 repeat of the header"),
        (written(quoting=csv.QUOTE_ALL).replace('","', '", "'), "spaces after each separator"),
    ],
)
def test_what_is_left_out_is_noted(text, note):
    table = read(text)
    assert table.columns == CLEAN
    assert note in " ".join(table.notes)


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n" + written(delimiter=";"),
        written([[*row, "", ""] for row in ROWS]),
        written([["", *row] for row in ROWS]),
        written([["  text", "label "], *ROWS[1:]]),
        written(doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
        written(quoting=csv.QUOTE_ALL).replace('","', '" ,"'),
    ],
)
def test_habits_of_exporters_change_nothing(text):
    assert read(text).columns == CLEAN


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "labels", [LABELS, list("101010"), ["0,5", "1,5", "2", "3,25", "4", "7,5"]]
)
def test_without_a_header_columns_are_numbered(separator, labels):
    table = read(written(zip(TEXTS, labels, strict=True), delimiter=separator))
    assert table.columns == {"1": TEXTS, "2": labels}
    assert "no header" in table.notes[0]


@pytest.mark.parametrize(
    "header", [["Satz", "Klasse"], ["text", "pos"], ["How was your day?", "label"], ["0", "1"]]
)
def test_unusual_headers_are_headers(header):
    table = read(written([header, *ROWS[1:]]))
    assert table.columns == {header[0]: TEXTS, header[1]: LABELS}


def test_an_id_that_resembles_a_column_name_is_data():
    assert len(read(written([f"id_{row}", text] for row, text in enumerate(TEXTS)))) == len(TEXTS)


def test_a_first_row_with_an_odd_label_is_not_taken_for_the_header():
    assert read(written(zip(TEXTS, ["n/a", *"10101"], strict=True))).columns["1"] == TEXTS


@pytest.mark.parametrize("texts", [TEXTS, [f"Well, day {day} was fine." for day in range(6)]])
@pytest.mark.parametrize("header", ["text", "Satz", None])
def test_commas_in_a_single_column_are_punctuation(texts, header):
    table = read("\n".join([header, *texts] if header else texts))
    assert table.columns == {header or "1": texts}


def test_a_text_file_keeps_its_quotes_and_odd_line_separators(tmp_path):
    texts = ['"Go home."', '"Never, he said', "one\x85two\u2028three", 'and left"']
    path = tmp_path / "lines.txt"
    path.write_text("\n".join(texts), encoding="utf-8")
    assert read_table(path).columns == {"1": texts}


def test_a_list_of_words_loses_none():
    assert read("apple\nquestion\npear\n").columns == {"1": ["apple", "question", "pear"]}


@pytest.mark.parametrize("last", ["It ended well.", 'It was 12"'])
def test_stray_quotes_swallow_no_row(last):
    texts = ["Fine.", "Dull.", '"Oh" is the word.', '"Never closed', "In between.", last]
    table = read("".join(f"{text}\t{row % 2}\n" for row, text in enumerate(texts)))
    assert table.columns == {"1": texts, "2": list("010101")}
    assert "stray quotes" in table.notes[0]


def test_quotes_are_text_only_in_a_file_that_never_quotes():
    start = 'text\tlabel\n"Never closed\ta\n'
    assert read(start + '"Wow"\tb\n').columns["text"][1] == '"Wow"'
    assert read(start + '"A ""big"" one"\tb\n').columns["text"][1] == 'A "big" one'


def test_a_title_with_a_comma_above_unusual_names():
    table = read(written([["Umfrage", " März"], ["Satz", "Klasse"], *ROWS[1:]]))
    assert table.columns == {"Satz": TEXTS, "Klasse": LABELS}


def test_spaces_in_texts_are_kept():
    table = read("prompt,correct\nRome is in , Italy\nOslo is in, Norway\n")
    assert table.columns == {
        "prompt": ["Rome is in ", "Oslo is in"],
        "correct": [" Italy", " Norway"],
    }


def test_rows_are_numbered_as_in_the_file():
    assert read("Title\ntext,label\n\nOne.,a\nTwo.,b\n").where(1) == "row 5 of data.csv"
    table = read('text,label\n"One,\n\nmore.",a\nTwo.,b\n')
    assert table.columns["text"] == ["One,\n\nmore.", "Two."]
    assert table.where(1) == "line 5 of data.csv"
    assert "spanning lines in 1 row" in table.notes[0]


def test_a_row_with_too_many_cells_is_refused():
    with pytest.raises(InputError, match=r"3 cells in row 8 of data\.csv"):
        read(written() + "Well, no quotes here,pos\n")
    with pytest.raises(InputError, match=r"3 cells in row 1 of data\.csv"):
        read("Well, no quotes here,pos\n" + written(ROWS[1:]))


def test_a_short_row_is_kept_with_empty_cells():
    assert read(written() + "No label\n").columns["label"] == [*LABELS, ""]


def test_a_total_is_skipped_only_if_it_adds_up():
    start = "text;score\nOne.;0,5\nTwo.;2\nThree.;1,25\n"
    table = read(start + "Total;3,75\n")
    assert table.columns["score"] == ["0,5", "2", "1,25"]
    assert table.notes == ("Skipped the total in row 5 of data.csv.",)
    assert len(read(start + "Total;1\n")) == 4


def test_repeated_and_missing_names_stay_apart():
    table = read(",text,text\n0,One.,Eins.\n1,Two.,Zwei.\n")
    assert list(table.columns) == ["1", "text", "text (3)"]


def test_a_long_cell_is_read_and_the_csv_modules_limit_is_restored():
    before = csv.field_size_limit()
    long = "word " * before
    assert read(f"text,label\n{long},a\n").columns["text"] == [long]
    assert csv.field_size_limit() == before


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.text('ab ,;\t|"\n\\#é한', max_size=12), st.sampled_from(["pos", "neg"])),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_comes_back(rows, separator, quoting):
    table = read(written([("text", "label"), *rows], delimiter=separator, quoting=quoting))
    assert list(zip(table.columns["text"], table.columns["label"], strict=True)) == rows


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*',;\t"\n\r \\1\0', "text", "label", "sep=", "A b c."])))
def test_any_text_gives_an_even_table_or_a_one_line_error(pieces):
    try:
        table = read("".join(pieces))
    except InputError as error:
        lines = str(error).splitlines()
    else:
        lines = [""]
        assert all(len(cells) == len(table) for cells in table.columns.values())
    assert len(lines) == 1
