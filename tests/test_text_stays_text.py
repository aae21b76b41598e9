"""Texts, labels and a file name that would be markup, code or a formula if they were obeyed."""

import csv
import json
import re

import agreement
import pytest
from jobs import COMMANDS

from stethos import cli

MARKUP = "=</script><img src=x>\x1b[2J\u202e{{7*7}}"
LABELS = [f"../{MARKUP}", "');drop table t;--[red]"]


@pytest.mark.parametrize("study", COMMANDS)
def test_nothing_that_a_study_writes_obeys_the_users_text(jobs, tmp_path, capsys, study):
    rows = [
        row
        | {key: MARKUP + row[key] for key in ("text", "corrupt")}
        | {"plural": row["plural"] if study == "monitor verify" else LABELS[row["plural"]]}
        for row in agreement.rows(150)
    ]
    data, out = tmp_path / "=<img src=x>'\x1b[2J.json", tmp_path / "out"
    data.write_text(json.dumps(rows))
    words = [*jobs.words(study, data), "--out", str(out), "--device", "cpu"]
    words += ["--positive", LABELS[0]] if "--label" in words else []
    assert cli.run([*words, *["--tokens"] * (study == "monitor score")]) == 0

    assert not re.search("[\x1b\u202e]", "".join(capsys.readouterr()))
    assert set(tmp_path.iterdir()) == {data, out}
    assert all(re.fullmatch(r"[\w.-]+", path.name) for path in out.iterdir())
    for page in out.glob("*.html"):
        assert not re.search("<img src=x|\x1b|\u202e", page.read_text("utf-8"))
    for sheet in out.glob("*.csv"):
        cells = (cell for row in csv.reader(sheet.read_text("utf-8").splitlines()) for cell in row)
        assert not any(re.search(r"^\s*([=+@]|-\D)|[\x1b\u202e]", cell) for cell in cells)
