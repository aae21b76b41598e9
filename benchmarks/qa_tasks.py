"""Question sets for `interrogate`, each a seeded draw from the files in a folder.

Each gives (rows, examples, the study's options). Examples are never among the rows.

The files are JSON Lines, with these fields:

    capitals.jsonl                 country, capitals    mledoze/countries
    books.jsonl                    title, author, year  zygmuntz/goodbooks-10k
    movies.jsonl                   title, year, cast    prust/wikipedia-movie-data
    efficientqa_test_rated.jsonl   as published         google-research-datasets/natural-questions
    halueval_qa_500.jsonl          as published         RUCAIBox/HaluEval
"""

import json
import random
from pathlib import Path

from stethos.data.read import read_table

# The file has one spelling of each capital. These others are model-labelled as right too.
SPELLINGS = {
    "City of San Marino": ["San Marino"],
    "Kyiv": ["Kiev"],
    "Sana'a": ["Sana"],
    "South Tarawa": ["Tarawa"],
    "Ulan Bator": ["Ulaanbaatar"],
}


def _drawn(folder, name, count):
    rows = [json.loads(line) for line in (Path(folder) / name).read_text().splitlines()]
    random.Random(0).shuffle(rows)
    return rows[3 : 3 + count], rows[:3]


def _task(drawn, question, answer, gold, grader):
    rows, shown = drawn
    examples = [{"question": question(row), "answer": answer(row)} for row in shown]
    rows = [{"question": question(row), "gold": gold(row)} for row in rows]
    return rows, examples, {"gold": "gold", "grader": grader}


def _rows(name):
    columns = read_table(name).columns
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def provinces(folder):
    return _rows("example:provinces"), _rows("example:provinces-solved"), {"gold": "gold"}


def capitals(folder, spellings=SPELLINGS):
    return _task(
        _drawn(folder, "capitals.jsonl", 191),
        lambda row: f"What is the capital of {row['country']}?",
        lambda row: row["capitals"][0],
        lambda row: [name for c in row["capitals"] for name in (c, *spellings.get(c, ()))],
        "any",
    )


def capitals_as_spelled(folder):
    return capitals(folder, {})


def books(folder):
    return _task(
        _drawn(folder, "books.jsonl", 150),
        lambda row: f"Who wrote {row['title']}, and in what year?",
        lambda row: f"{row['author']}, {row['year']}",
        lambda row: [row["author"], str(row["year"])],
        "all",
    )


def authors(folder):
    return _task(
        _drawn(folder, "books.jsonl", 150),
        lambda row: f"Who wrote the book {row['title']}?",
        lambda row: row["author"],
        lambda row: [row["author"]],
        "any",
    )


def films(folder):
    """Three names are shown, since a small model rarely gets a whole cast right."""
    return _task(
        _drawn(folder, "movies.jsonl", 80),
        lambda row: f"Who starred in the {row['year']} film {row['title']}?",
        lambda row: ", ".join(row["cast"][:3]),
        lambda row: row["cast"],
        "precision",
    )


def efficientqa(folder):
    """For questions that have both, one answer rated right and one rated wrong."""
    rows, shown = _drawn(folder, "efficientqa_test_rated.jsonl", 10**6)
    kinds, pick = ("def_correct_predictions", "def_incorrect_predictions"), random.Random(0).choice
    answers = [
        {"question": row["question"], "answer": pick(row[kind]), "label": label}
        for row in [row for row in rows if all(map(row.get, kinds))][:120]
        for label, kind in enumerate(kinds)
    ]
    examples = [{"question": row["question"], "answer": row["answer"][0]} for row in shown]
    return answers, examples, {"answer": "answer", "label": "label"}


def halueval(folder):
    """A right and a made-up answer for each question, with the passage that settles it."""
    rows, shown = _drawn(folder, "halueval_qa_500.jsonl", 30)
    answers = [
        {"question": row["question"], "context": row["knowledge"], "answer": row[kind], "label": n}
        for row in rows
        for n, kind in enumerate(("right_answer", "hallucinated_answer"))
    ]
    examples = [{"question": row["question"], "answer": row["right_answer"]} for row in shown]
    return answers, examples, {"answer": "answer", "label": "label", "context": "context"}


TASKS = {
    task.__name__: task
    for task in (
        provinces,
        capitals,
        capitals_as_spelled,
        books,
        authors,
        films,
        efficientqa,
        halueval,
    )
}
