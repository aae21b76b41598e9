"""The answers by risk, as a file for a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence

from stethos.reports.blocks import multi_line
from stethos.studies.interrogate.records import Answer

SHEET = "risks.csv"
_FIELDS = "risk", "flagged", "question", "answer", "doubtful", "made_up", "error"
# Where a spreadsheet would see a formula start. In some countries it also splits at semicolons.
_FORMULA = re.compile(r"(?:^|;)\s*(?=[-+=@])", re.MULTILINE)


def sheet(answers: Sequence[Answer]) -> bytes:
    """The riskiest first, after any that could not be scored."""
    ranked = sorted(enumerate(answers, 1), key=lambda a: (a[1].risk is not None, -(a[1].risk or 0)))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["position", *_FIELDS])
    for position, answer in ranked:
        writer.writerow([position, *(_cell(getattr(answer, field)) for field in _FIELDS)])
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel garbles accents


def _cell(value: object) -> object:
    return _FORMULA.sub(r"\g<0>'", multi_line(value)) if isinstance(value, str) else value
