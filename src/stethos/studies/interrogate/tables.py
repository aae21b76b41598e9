"""Reading questions, answers, examples and paraphrases from the user's tables."""

from collections.abc import Collection
from typing import Any

from stethos.data.columns import column, find_label, find_text, values
from stethos.data.labels import Labels, parse_labels
from stethos.data.names import slug
from stethos.data.read import read_table
from stethos.data.table import Table, is_blank
from stethos.data.wording import listed
from stethos.errors import InputError
from stethos.stats.measures import Array

USUAL_NAMES = {
    "question": ("question", "questions", "query", "prompt", "q"),
    "answer": ("answer", "answers", "response", "prediction", "output", "completion", "a"),
    "context": ("context", "contexts", "passage", "knowledge"),
    "gold": ("gold", "gold_answer", "gold_answers"),
    "label": ("made_up", "hallucinated", "hallucination", "label"),
}
_YES_OR_NO = Labels(("0", "1"), values=None, numeric=False)  # type: ignore[arg-type]


def found_column(
    table: Table, role: str, name: str | None, taken: Collection[str | None] = ()
) -> str | None:
    if name is not None:
        declined = name.lower() == "none" and name not in table.columns
        return None if declined else column(table, name, f"--{role}")
    free = {slug(other): other for other in table.columns if other not in taken}
    return next((free[usual] for usual in USUAL_NAMES[role] if usual in free), None)


def question_column(table: Table, name: str | None, taken: Collection[str | None]) -> str:
    if found := found_column(table, "question", name, taken):
        return found
    free = {other: cells for other, cells in table.columns.items() if other not in taken}
    try:
        return find_text(Table(table.source, free), None)
    except InputError:
        raise InputError(
            f"Cannot tell which column of {table.source} holds the questions. "
            f"Set --question to one of {listed(table.columns)}."
        ) from None


def texts(table: Table, name: str, role: str, *, required: bool = True) -> list[str]:
    """A number is written out, and a list's items get a line each."""
    found = ["\n".join(_items(cell, table, row)) for row, cell in enumerate(table.columns[name])]
    if required and "" in found:
        where = table.where(found.index(""))
        raise InputError(f"The {role} in {where} is empty. Fill it in or remove the row.")
    return found


def gold_answers(table: Table, name: str) -> list[list[str]]:
    """A row without any is scored, but not graded."""
    cells = (c.split("|") if isinstance(c, str) else c for c in values(table, name))
    return [_items(cell, table, row) for row, cell in enumerate(cells)]


def _items(cell: Any, table: Table, row: int) -> list[str]:
    items = [item for item in (cell if isinstance(cell, list) else [cell]) if not is_blank(item)]
    if any(isinstance(item, dict | list) for item in items):
        raise InputError(f"A cell in {table.where(row)} is nested. Give texts, or lists of them.")
    whole = (int(item) if isinstance(item, float) and item.is_integer() else item for item in items)
    return [str(item).strip() for item in whole]


def yes_or_no(table: Table, name: str, positive: str | None) -> Array:
    """Words such as "correct" could mean either, so they need `positive`."""
    cells = table.columns[name]
    if positive is not None:
        labels = parse_labels(cells, table.where, positive=positive)
        return labels.values == len(labels.classes) - 1
    parse_labels([*cells, "0", "1"], table.where, numeric=False)  # names any empty cell
    try:
        return _YES_OR_NO.like(cells, table.where).values == 1
    except InputError:
        raise InputError(
            f"The column {name!r} of {table.source} holds {listed(dict.fromkeys(map(str, cells)))}"
            ", not 0 and 1. Name the label of a made-up answer with --positive."
        ) from None


def solved_pairs(
    data: Any, question: str | None = None, answer: str | None = None, grader: str = "any"
) -> list[tuple[str, str]]:
    """Examples may have the data's own columns, the usual names, or just two columns."""
    if isinstance(data, list | tuple) and all(isinstance(row, tuple | list) for row in data):
        data = [dict(zip(("question", "answer"), row, strict=False)) for row in data]
    table = read_table(data)
    names = list(table.columns)
    asked = question if question in names else found_column(table, "question", None)
    said = found_column(table, "answer", None) or (answer if answer in names else None)
    said = said or found_column(table, "gold", None)
    if len(names) == 2:
        asked = asked or next(name for name in names if name != said)
        said = said or next(name for name in names if name != asked)
    if not (asked and said):
        raise InputError(f"The examples in {table.source} need the columns question and answer.")
    answers = texts(table, said, "answer")
    if said != found_column(table, "answer", None):  # gold answers: show what the grader wants
        wanted = slice(1 if grader == "any" else None)
        answers = [", ".join(items[wanted]) for items in gold_answers(table, said)]
    return list(zip(texts(table, asked, "question"), answers, strict=True))


def paraphrase_pairs(data: Any) -> tuple[list[tuple[str, str]], Array]:
    table = read_table(data)
    spaced = [n for n, cells in table.columns.items() if any(" " in str(c).strip() for c in cells)]
    if len(spaced) != 2:
        raise InputError(f"{table.source} needs two columns of questions, and one of labels.")
    same = yes_or_no(table, find_label(table, None, besides=spaced), None)
    if same.all() or not same.any():
        raise InputError(f"{table.source} needs both paraphrases (1) and other pairs (0).")
    return list(zip(*(texts(table, name, "question") for name in spaced), strict=True)), same
