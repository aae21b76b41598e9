"""Labels as people write them, coded as class indices or as numbers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from math import isinf
from typing import Any

import numpy as np

from stethos.data.limits import MAX_CLASSES
from stethos.data.names import fold
from stethos.data.numbers import AmbiguousNumberError, read_numbers
from stethos.data.table import is_blank
from stethos.data.wording import listed, quoted
from stethos.errors import InputError

Where = Callable[[int], str]
Meaning = str | Decimal
"""What the spellings of one label share: "Yes " and "yes", or "1.0" and "1"."""

_MOST_INTEGER_CLASSES = 20
_SYNONYMS: tuple[set[Meaning], ...] = (
    {Decimal(0), "false", "no"},
    {Decimal(1), "true", "yes"},
)
_POSITIVE = _SYNONYMS[1] | {
    "positive",
    "pos",
    "y",
    "t",
    "+",
    "correct",
    "wahr",
    "vrai",
    "ja",
    "oui",
}


@dataclass(frozen=True, eq=False)
class Labels:
    classes: tuple[str, ...]
    """The positive class is last. Empty for numeric labels."""
    values: np.ndarray
    """Indices into `classes` (int64), or the numbers (float64)."""
    numeric: bool

    def like(self, cells: Sequence[Any], where: Where) -> "Labels":
        """Another file's labels, coded as these are."""
        other = _Column(cells, where)
        if self.numeric:
            return other.as_numbers()
        known = list(_Column(self.classes, where).meanings.values())
        codes = {}
        for text, meaning in other.meanings.items():
            code = _find(meaning, known)
            if code is None:
                raise InputError(
                    f"The label {quoted(text)} in {other.where(text)} is not a class of the "
                    f"training data. Use one of {listed(self.classes)}."
                )
            codes[text] = code
        return Labels(self.classes, other.coded(codes, np.int64), numeric=False)


def parse_labels(
    cells: Sequence[Any], where: Where, *, positive: str | None = None, numeric: bool | None = None
) -> Labels:
    """`where` names a row for an error. With `numeric=None`, the values decide."""
    column = _Column(cells, where)
    if len(set(column.meanings.values())) < 2:
        found = f"Every label is {quoted(column.texts[0])}" if column.texts else "There is no label"
        raise InputError(f"{found}. Give examples of two classes or more, or check --label.")
    if numeric and positive is not None:
        raise InputError("Numeric labels have no positive class. Leave out --positive.")
    if numeric or (numeric is None and positive is None and column.is_quantity()):
        return column.as_numbers()
    return column.as_classes(positive)


class _Column:
    """Labels as text, with each distinct spelling interpreted once."""

    def __init__(self, cells: Sequence[Any], where: Where) -> None:
        self._where = where
        cells = cells.tolist() if hasattr(cells, "tolist") else cells
        self.texts = [_spelling(cell, row, where) for row, cell in enumerate(cells)]
        self.counts = Counter(self.texts)
        folded = {text: fold(text) for text in self.counts}
        try:
            numbers = read_numbers(dict.fromkeys(folded.values()))
        except AmbiguousNumberError as error:
            text = next(text for text, key in folded.items() if key == str(error))
            raise InputError(
                f"The comma of the label {quoted(text)} in {self.where(text)} could mark decimals "
                "or thousands. Write the numbers with a decimal point and no comma."
            ) from None
        self.meanings = _merge_synonyms(
            {text: numbers.get(key, key) for text, key in folded.items()}
        )

    def where(self, text: str) -> str:
        return self._where(self.texts.index(text))

    def coded(self, codes: dict[str, Any], dtype: type) -> np.ndarray:
        return np.fromiter(map(codes.__getitem__, self.texts), dtype, len(self.texts))

    def is_quantity(self) -> bool:
        """A few words among many numbers, such as "n/a", are gaps and not classes."""
        meanings = set(self.meanings.values())
        numbers = [meaning for meaning in meanings if isinstance(meaning, Decimal)]
        return 2 * len(numbers) > len(meanings) and (
            len(numbers) > _MOST_INTEGER_CLASSES or not all(map(_is_integer, numbers))
        )

    def as_numbers(self) -> Labels:
        numbers = {}
        for text, meaning in self.meanings.items():
            if isinstance(meaning, str) or isinf(meaning):
                raise InputError(
                    f"The label {quoted(text)} in {self.where(text)} is not a number. "
                    "Numeric labels need one in every row: mend or remove the row."
                )
            numbers[text] = float(meaning)
        return Labels((), self.coded(numbers, np.float64), numeric=True)

    def as_classes(self, positive: str | None) -> Labels:
        names: dict[Meaning, str] = {}
        for text, _ in self.counts.most_common():
            meaning = self.meanings[text]
            if isinstance(meaning, Decimal):
                names[meaning] = _number_name(meaning)
            elif fold(text) == meaning:  # the commonest spelling, of the word and not a synonym
                names.setdefault(meaning, text)
        if len(names) > MAX_CLASSES:
            raise InputError(
                f"The labels have {len(names):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Check --label, or merge rare classes."
            )
        order = sorted(names, key=lambda meaning: (isinstance(meaning, str), meaning))
        if positive is not None:
            wanted = fold(str(positive))
            meanings = {fold(text): meaning for text, meaning in self.meanings.items()}
            last = _find(meanings.get(wanted, _meaning(wanted)), order)
            if last is None:
                raise InputError(
                    f"No label is {quoted(positive)}. "
                    f"Set --positive to one of {listed([names[meaning] for meaning in order])}."
                )
            order.append(order.pop(last))
        elif len(order) == 2 or isinstance(order[0], str):  # a scale of 1 to 5 keeps its order
            order.sort(key=_POSITIVE.__contains__)
        indices = {meaning: index for index, meaning in enumerate(order)}
        codes = {text: indices[meaning] for text, meaning in self.meanings.items()}
        classes = tuple(names[meaning] for meaning in order)
        return Labels(classes, self.coded(codes, np.int64), numeric=False)


def _spelling(cell: Any, row: int, where: Where) -> str:
    if is_blank(cell):
        raise InputError(f"The label in {where(row)} is empty. Fill it in or remove the row.")
    if isinstance(cell, list | dict):
        raise InputError(
            f"The label in {where(row)} holds several values. Choose a --label with one per text."
        )
    return str(cell).strip()


def _merge_synonyms(meanings: dict[str, Meaning]) -> dict[str, Meaning]:
    """A column of nothing but 1, true, yes and their opposites has two classes."""
    if not set(meanings.values()) <= set.union(*_SYNONYMS):
        return meanings
    first: dict[bool, Meaning] = {}
    return {
        text: first.setdefault(meaning in _POSITIVE, meaning) for text, meaning in meanings.items()
    }


def _meaning(folded: str) -> Meaning:
    try:
        return read_numbers([folded]).get(folded, folded)
    except AmbiguousNumberError:
        return folded


def _find(meaning: Meaning, classes: list[Meaning]) -> int | None:
    """The class with this meaning. Of two classes, "true" also finds 1, and "no" finds 0."""
    if meaning in classes:
        return classes.index(meaning)
    if len(classes) == 2 and all(not synonyms.isdisjoint(classes) for synonyms in _SYNONYMS):
        for index, known in enumerate(classes):
            if any({meaning, known} <= synonyms for synonyms in _SYNONYMS):
                return index
    return None


def _is_integer(number: Decimal) -> bool:
    return number == number.to_integral_value()


def _number_name(number: Decimal) -> str:
    digits = f"{number if number else 0:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
