"""Turn whatever the user calls their data into a Table."""

import codecs
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from stethos.data.bundled import EXAMPLE_PREFIX, read_example
from stethos.data.delimited import read_delimited
from stethos.data.json_files import read_json
from stethos.data.limits import MAX_FILE_BYTES
from stethos.data.objects import table_from_object
from stethos.data.parquet import read_parquet
from stethos.data.table import Table, place
from stethos.data.treebank import read_treebank
from stethos.data.wording import quoted
from stethos.data.workbook import read_workbook
from stethos.errors import InputError

_FORMATS = "CSV, TSV, TXT, JSON Lines, JSON, Parquet, XLSX or CoNLL-U"


def read_table(data: Any, *, encoding: str | None = None, sheet: str | None = None) -> Table:
    """Read a file, `example:NAME`, or data in memory. The table has at least one row."""
    if isinstance(data, Table):
        table = data
    elif isinstance(data, str) and data.startswith(EXAMPLE_PREFIX):
        table = read_example(data)
    elif isinstance(data, str | os.PathLike):
        table = _read_file(os.fspath(data), encoding, sheet)
    else:
        table = table_from_object(data)
    if not len(table):
        raise InputError(f"{table.source} has no rows. Give one example per row.")
    return table


def _read_file(source: str, encoding: str | None, sheet: str | None) -> Table:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises on "~$book.xlsx")
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{source} is over the limit of {MAX_FILE_BYTES // 1024**3} GiB. "
                "Keep only the rows and columns that you need."
            )
        if suffix in (".parquet", ".pq"):
            return read_parquet(path, source)
        if suffix in (".xlsx", ".xlsm", ".xls"):
            return read_workbook(path, source, sheet)
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {source!r}: {error.strerror}. Give the path of a {_FORMATS} file."
        ) from None
    text, notes = _decode(raw, source, encoding)
    del raw
    table = _parse(text, source, suffix)
    return replace(table, notes=(*notes, *table.notes))


def _parse(text: str, source: str, suffix: str) -> Table:
    if suffix in (".conllu", ".conll"):
        return read_treebank(text, source)
    # A pipe has no ending, and JSON Lines are often saved as .txt.
    if suffix in (".json", ".jsonl", ".ndjson") or text.startswith(('{"', '[{"')):
        return read_json(text, source, lines=suffix != ".json")
    return read_delimited(text, source, plain_text=suffix not in (".csv", ".tsv"))


def _decode(raw: bytes, source: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note where its encoding is a guess."""
    import chardet

    name = encoding or chardet.detect(raw, max_bytes=len(raw) + 1, prefer_superset=True)["encoding"]
    if name is None:
        raise InputError(
            f"{source} does not look like text. Save it as {_FORMATS}, or pass --encoding."
        )
    try:
        text = raw.decode(name).removeprefix("\ufeff")
    except LookupError:
        raise InputError(
            f"The encoding {quoted(name)} is unknown. Set --encoding to one like utf-8 or cp1252."
        ) from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"The bytes in {place(line, source, 'line')} are not {name}. "
            "Name the file's encoding with --encoding."
        ) from None
    if encoding or raw.isascii() or codecs.lookup(name).name.startswith("utf"):
        return text, []
    return text, [f"Read {source} as {name}. If its letters look wrong, pass --encoding."]
