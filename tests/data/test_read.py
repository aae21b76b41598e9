import datetime
import json
import subprocess
import sys
from collections import namedtuple

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stethos.data.json_files import read_json
from stethos.data.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS, MAX_FILE_BYTES, MAX_NESTING
from stethos.data.read import read_table
from stethos.errors import InputError

COLUMNS = {"text": ["The tide is out.", "The café is shut."], "label": [1, 0]}
RECORDS = pd.DataFrame(COLUMNS).to_dict("records")
CHATS = [
    [{"role": "user", "content": "Hi"}],
    [{"role": "tool", "content": "4", "name": "add"}],
]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("utf-8", ["Zoë’s café", "서울은 크다."]),
        ("utf-8-sig", ["Zoë’s café", "서울은 크다."]),
        ("utf-16", ["Zoë’s café", "서울은 크다."]),
        ("cp1252", ["The café’s crème brûlée costs €7.", "It was “très bon” and naïve."]),
        ("cp949", ["오늘은 날씨가 정말 좋습니다.", "서울은 한국에서 가장 큰 도시입니다."]),
    ],
)
def test_encodings_are_recognised(save, encoding, texts):
    content = "text;label\r\n" + "".join(f"{text};a\r\n" for text in texts)
    table = read_table(save("data.csv", content.encode(encoding)))
    assert table.columns["text"] == texts
    assert bool(table.notes) == encoding.startswith("cp")


def test_an_accent_far_down_a_file_decides_its_encoding(save):
    path = save("data.csv", "text,label\n" + "Plain words.,a\n" * 20_000 + "Café,b\n")
    assert read_table(path).columns["text"][-1] == "Café"


def test_a_given_encoding_is_used_and_checked(save):
    path = save("data.csv", "text\nДа, конечно.\n".encode("koi8-r"))
    assert read_table(path, encoding="koi8-r").columns == {"text": ["Да, конечно."]}
    with pytest.raises(InputError, match=r"line 2 of data\.csv are not utf-8"):
        read_table(path, encoding="utf-8")
    with pytest.raises(InputError, match="'klingon' is unknown"):
        read_table(path, encoding="klingon")


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS, indent=2),
        "\n".join(map(json.dumps, RECORDS)),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps(COLUMNS),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps({"first": RECORDS[0], "second": RECORDS[1]}),
        *(pd.DataFrame(COLUMNS).to_json(orient=orient) for orient in ("columns", "index", "split")),
    ],
)
def test_json_in_its_usual_layouts(save, content):
    assert read_table(save("data.json", content)).columns == COLUMNS


def test_json_lines_keep_their_numbers_and_their_own_keys(save):
    first, second = json.dumps({"chat": CHATS[0]}), json.dumps({"chat": CHATS[1], " n ": 2})
    table = read_table(save("data.jsonl", f"{first}\n\n{second}\n"))
    assert table.columns == {"chat": CHATS, "n": [None, 2]}
    assert table.where(1) == "row 3 of data.jsonl"


def test_one_line_of_token_lists_is_one_row(save):
    table = read_table(save("data.jsonl", '{"tokens": ["a", "b"], "tags": ["X", "Y"]}'))
    assert table.columns == {"tokens": [["a", "b"]], "tags": [["X", "Y"]]}


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(_JSON, min_size=1, max_size=4), st.booleans())
def test_any_json_cell_comes_back(cells, escaped):
    text = "\n".join(json.dumps({"cell": cell}, ensure_ascii=escaped) for cell in cells)
    assert read_json(text, "data.jsonl", lines=True).columns == {"cell": cells}


_WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, force_ascii=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
_TEXTS = st.text("ab ,;'\"\n<&#{[é한😀", max_size=12).map("The {}".format)


@pytest.mark.parametrize("kind", _WRITERS)
@settings(max_examples=20)
@given(st.lists(st.tuples(_TEXTS, st.sampled_from(["pos", "NA", "007"])), min_size=1, max_size=6))
def test_what_pandas_wrote_comes_back_from_every_format(tmp_path_factory, kind, rows):
    frame, path = pd.DataFrame(rows, columns=["text", "label"]), tmp_path_factory.mktemp("t")
    _WRITERS[kind](frame, path := path / f"data.{kind}")
    assert read_table(path).columns == frame.to_dict("list")


def test_parquet_gives_plain_cells_from_the_named_file_alone(tmp_path):
    folder = tmp_path / "split=train"
    folder.mkdir()
    time = datetime.datetime(2020, 6, 15, tzinfo=datetime.UTC)
    pd.DataFrame({**COLUMNS, "chat": CHATS, "at": time}).to_parquet(folder / "it's[1].parquet")
    pd.DataFrame({"other": [1]}).to_parquet(folder / "it's1.parquet")
    columns = read_table(folder / "it's[1].parquet").columns
    assert columns.pop("at")[0].startswith("2020-06-1")
    assert columns == {**COLUMNS, "chat": CHATS}


def test_a_sheet_gives_the_table_of_its_csv_export(tmp_path, save):
    rows = [[], [None, "Survey"], [None, "text", "label", "n"]]
    rows += [[None, "One.", True, 1], [None, "Two.", False, 2.5]]
    table = read_table(save_workbook(tmp_path / "data.xlsx", data=rows, about=[["Made by Ana"]]))
    export = read_table(save("data.csv", "text,label,n\nOne.,TRUE,1\nTwo.,FALSE,2.5\n"))
    assert table.digest() == export.digest()
    assert table.where(0) == "row 4 of data.xlsx"


def test_a_merged_label_belongs_to_each_of_its_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["text", "label"], ["One.", "a"], ["Two."], ["Three.", "b"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.save(tmp_path / "data.xlsx")
    assert read_table(tmp_path / "data.xlsx").columns["label"] == ["a", "a", "b"]


def test_two_sheets_of_data_need_a_choice(tmp_path):
    path = save_workbook(
        tmp_path / "data.xlsx", Train=[["text"], ["One."]], Test=[["text"], ["Two."]]
    )
    assert read_table(path, sheet="test").columns == {"text": ["Two."]}
    for sheet in (None, "dev"):
        with pytest.raises(InputError, match="--sheet"):
            read_table(path, sheet=sheet)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.csv", "", "no rows"),
        ("data.csv", "text,label\n", "no rows"),
        ("data.csv", bytes(range(256)) * 9, "not look like text"),
        ("data.csv", "text" + ",a" * MAX_COLUMNS, "limit is 10,000"),
        ("data.jsonl", '{"text": "a"}\n{"text": ', "line 2 of data.jsonl is not valid"),
        ("data.jsonl", '{"text": "a"}\n"b"', "row 2 of data.jsonl has no named fields"),
        ("data.jsonl", '{"text": "\\ud83d"}', "row 1 of data.jsonl holds half of a character"),
        ("data.json", "[" * 100_000, "nested over"),
        ("data.json", json.dumps({"train": RECORDS, "test": RECORDS}), "'train', 'test'"),
        ("data.parquet", "text", "not a readable Parquet file"),
        ("data.xlsx", "text", "not a readable spreadsheet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_get_one_line(save, name, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_table(save(name, content))
    assert "\n" not in str(refusal.value)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "gone.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_table(path)


def test_a_small_file_that_stands_for_a_vast_table_is_refused(save, tmp_path):
    wide = ",".join(["text", "label", *(f"c{n}" for n in range(MAX_COLUMNS - 2))])
    paths = [save("a.csv", wide + "\nOne.,a" * 10_001), tmp_path / "a.parquet"]
    paths.append(save("a.jsonl", "".join(f'{{"c{n % 9999}": 1}}\n' for n in range(10_002))))
    duckdb.sql("SELECT 1 AS a FROM range(100000001)").write_parquet(str(paths[1]))
    for path in paths:
        with pytest.raises(InputError, match="cells, and the limit is 100,000,000"):
            read_table(path)


def test_an_oversized_file_is_refused_unread(tmp_path):
    path = tmp_path / "huge.csv"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)  # sparse, so it takes no space
    with pytest.raises(InputError, match="over the limit"):
        read_table(path)
    path.unlink()


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        RECORDS,
        {name: np.array(cells) for name, cells in COLUMNS.items()},
        {name: list(np.array(cells)) for name, cells in COLUMNS.items()},
        {name: pd.Series(cells) for name, cells in COLUMNS.items()},
        [namedtuple("Example", COLUMNS)(**record) for record in RECORDS],
        pd.DataFrame(COLUMNS, index=[7, 3]),
        pd.DataFrame(COLUMNS).set_index("text"),
    ],
)
def test_data_in_memory_becomes_plain_python(data):
    table = read_table(data)
    assert table.columns == COLUMNS
    assert [type(cells[0]) for cells in table.columns.values()] == [str, int]
    assert table.source.startswith("<")
    assert read_table(table) is table


@pytest.mark.parametrize("cells", [["One.", "Two."], CHATS, [["a", "b"], ["c", "d"]]])
def test_a_list_of_texts_chats_or_token_lists_is_the_text_column(cells):
    assert read_table(cells).columns == {"text": cells}


def test_missing_values_of_a_frame_become_none():
    frame = pd.DataFrame({"a": ["x", None], "b": [1.5, np.nan], "c": pd.array([1, pd.NA])})
    assert read_table(frame).columns == {"a": ["x", None], "b": [1.5, None], "c": [1, None]}


def test_a_dataset_gives_its_selected_rows_without_added_keys():
    import datasets

    dataset = datasets.Dataset.from_dict({"chat": CHATS})
    assert read_table(dataset.select([1, 0])).columns == {"chat": CHATS[::-1]}
    with pytest.raises(InputError, match="splits 'train'"):
        read_table(datasets.DatasetDict(train=dataset))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (42, "type int"),
        ([], "no rows"),
        ({"text": "One."}, "not a list"),
        ({"text": ["a"], "label": [1, 0]}, "differ in length"),
        (["a", "b" * (MAX_CELL_CHARACTERS + 1)], "row 2 of <list> is over"),
        ({"a": [json.loads("[" * (MAX_NESTING + 1) + "]" * (MAX_NESTING + 1))]}, "nested over"),
    ],
)
def test_bad_data_in_memory_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read_table(data)


def test_taken_rows_keep_their_place_and_the_digest_follows_content():
    table = read_table({"text": ["a", "b", "c"]})
    taken = table.take(np.array([2, 0])).take([0])
    assert (taken.columns, taken.where(0)) == ({"text": ["c"]}, "row 3 of <dict>")
    assert taken.digest() == read_table(["c"]).digest()
    assert table.digest() != table.take([1, 0, 2]).digest()


def test_reading_a_csv_loads_no_heavy_library(save):
    script = (
        "import sys; from stethos.data.read import read_table; read_table(sys.argv[1]);"
        "print({'torch', 'pandas', 'duckdb', 'numpy', 'conllu'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save("data.csv", "text\nOne.\n")]
    assert subprocess.check_output(command, text=True).strip() == "set()"
