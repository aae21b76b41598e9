"""Examples with a label and a group for each item: a text, or a word of one."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stethos.data import names
from stethos.data.columns import find_group, find_label, values
from stethos.data.labels import Labels, parse_labels
from stethos.data.ragged import Integers
from stethos.data.splits import merged, numbered
from stethos.data.table import is_blank
from stethos.errors import InputError
from stethos.workflows.examples import Examples
from stethos.workflows.task import FEWEST_GROUPS


@dataclass(frozen=True)
class Labelled:
    examples: Examples
    label: str  # the columns
    group: str | None
    labels: Labels
    rows: Integers  # of the table
    words: Integers | None
    groups: Integers
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, items: Integers) -> Self:
        return replace(
            self,
            labels=replace(self.labels, values=self.labels.values[items]),
            rows=self.rows[items],
            words=None if self.words is None else self.words[items],
            groups=self.groups[items],
        )

    def locate(self, rows: Integers, words: Integers | None) -> Integers:
        """The item that each of these rows, or words of them, is. -1 where it has no label."""
        if self.words is None:
            return np.searchsorted(self.rows, rows)
        if words is None:
            raise InputError("The labels are of words, but whole texts were read. Give word lists.")
        width = max(self.words.max(), words.max()) + 1
        known, asked = self.rows * width + self.words, rows * width + words
        items = np.searchsorted(known, asked).clip(max=len(known) - 1)
        return np.where(known[items] == asked, items, -1)

    def forms(self) -> list[str]:
        """Each item as it is written."""
        if self.words is not None:
            return list(map(self.examples.word, self.rows.tolist(), self.words.tolist()))
        return [self.examples.shown(row) for row in self.rows.tolist()]

    def shown(self, item: int) -> str:
        """An item for a reader: a word is marked in its sentence."""
        row = int(self.rows[item])
        if self.words is None:
            return self.examples.shown(row)
        start, stop = self.examples.prompts.words[row][self.words[item]]  # type: ignore[union-attr, index]
        text = self.examples.shown(row)
        before = text[:start] if start <= 80 else "…" + text[start - 80 : start]
        after = text[stop:] if len(text) - stop <= 80 else text[stop : stop + 80] + "…"
        return f"{before}⟦{text[start:stop]}⟧{after}"


def label_examples(
    examples: Examples,
    label: str | None,
    group: str | None,
    *,
    positive: str | None = None,
    numeric: bool | None = None,
    like: Labels | None = None,
    besides: Collection[str | None] = (),
) -> Labelled:
    """With `like`, labels are coded as those are, and may all be of one class."""
    table = examples.table
    taken = {*examples.used, *filter(None, besides)}
    label = find_label(table, label, besides={*taken, group or ""})
    if label == examples.text:
        raise InputError(f"The column {label!r} is both text and label. Check --text and --label.")
    group, groups = find_groups(examples, group, besides=[label])
    cells, notes = values(table, label), list(table.notes)
    rows, words = np.arange(len(table)), None
    if isinstance(cells[0], list):
        examples = _with_words(examples)
        cells, rows, words = _word_labels(examples, cells, label, notes)
    else:
        examples = examples.as_texts()

    def where(item: int) -> str:
        return table.where(int(rows[item]))

    if like:
        labels = like.like(cells, where)
    else:
        labels = parse_labels(cells, where, positive=positive, numeric=numeric)
    if words is None:
        notes += _conflicts(examples, labels)
    if not (like or labels.numeric):
        notes += _rare_classes(labels, where)
    return Labelled(examples, label, group, labels, rows, words, groups[rows], tuple(notes))


def group_names(examples: Examples, group: str, role: str = "group") -> list[str]:
    cells = examples.table.columns[group]
    if (blank := next((row for row, cell in enumerate(cells) if is_blank(cell)), -1)) >= 0:
        raise InputError(
            f"The {role} {group!r} is empty in {examples.table.where(blank)}. "
            f"Fill it in, or choose another --{role}."
        )
    folded = {text: names.fold(text) for text in set(map(str, cells))}
    return [folded[str(cell)] for cell in cells]


def text_keys(examples: Examples) -> list[str] | None:
    """Equal for texts that differ only in case and spacing."""
    return list(map(names.fold, examples.prompts.texts)) if examples.prompts else None


def find_groups(
    examples: Examples, name: str | None, *, besides: Collection[str | None] = ()
) -> tuple[str | None, Integers]:
    """The column of groups, if there is one, and each row's group."""
    taken = set(filter(None, (examples.text, *besides)))
    return (group := find_group(examples.table, name, besides=taken)), row_groups(examples, group)


def row_groups(examples: Examples, group: str | None) -> Integers:
    """Rows that share a group, or a text, are never on both sides of a split."""
    rows = len(examples.table)
    groups = numbered(group_names(examples, group)) if group else np.arange(rows)
    return merged(groups, numbered(keys)) if (keys := text_keys(examples)) else groups


def _with_words(examples: Examples) -> Examples:
    """A plain text beside a list of tags is split at its spaces."""
    prompts = examples.prompts
    if prompts is None or prompts.chats or prompts.spans or (prompts.framed and not prompts.words):
        raise InputError("Labels for each word need --text to be a column of words.")
    words = prompts.words or [[m.span() for m in re.finditer(r"\S+", t)] for t in prompts.texts]
    return replace(examples, prompts=replace(prompts, words=words))


def _word_labels(
    examples: Examples, cells: list[Any], label: str, notes: list[str]
) -> tuple[list[Any], Integers, Integers]:
    found = []
    for row, (tags, words) in enumerate(zip(cells, examples.prompts.words, strict=True)):  # type: ignore[union-attr, arg-type]
        if not isinstance(tags, list) or len(tags) != len(words):
            count = len(tags) if isinstance(tags, list) else "no list of"
            raise InputError(
                f"There are {len(words)} words and {count} labels in {examples.table.where(row)}. "
                "Give one label for each word."
            )
        found += [(tag, row, word) for word, tag in enumerate(tags) if not is_blank(tag)]
    if not found:
        raise InputError(f"No word has a value for {label!r}. Choose another --label.")
    if missing := sum(map(len, cells)) - len(found):
        notes.append(f"Words left out because they have no {label!r}: {missing:,}.")
    tags, rows, places = zip(*found, strict=True)
    return list(tags), np.array(rows), np.array(places)


def _rare_classes(labels: Labels, where: Callable[[int], str]) -> list[str]:
    """A stray "n/a" among yes and no is a mistake. Among many classes, a rare one is ordinary."""
    sizes = np.bincount(labels.values)
    rare = np.flatnonzero(sizes < FEWEST_GROUPS)
    if not len(rare) or len(sizes) - len(rare) < 2:
        return []
    name, place = labels.classes[rare[0]], where(int(np.argmax(labels.values == rare[0])))
    if len(sizes) - len(rare) == 2:
        common = " or ".join(
            repr(labels.classes[k]) for k in np.flatnonzero(sizes >= FEWEST_GROUPS)
        )
        raise InputError(
            f"The label {name!r} in {place} is too rare to be a class. "
            f"Change it to {common}, or remove the row."
        )
    return [f"Classes with too few rows to learn: {len(rare)}, such as {name!r} in {place}."]


def _conflicts(examples: Examples, labels: Labels) -> list[str]:
    if (prompts := examples.prompts) is None:
        return []
    texts = numbered(
        zip(prompts.texts, prompts.spans, strict=True) if prompts.spans else prompts.texts
    )
    firsts = np.unique(texts, return_index=True)[1][texts]
    repeats = np.flatnonzero(firsts != np.arange(len(texts)))
    differing = repeats[labels.values[repeats] != labels.values[firsts[repeats]]]
    notes = []
    if len(repeats):
        notes.append(f"Duplicate texts, each kept on one side of every split: {len(repeats):,}.")
    if len(differing):
        places = (examples.table.where(int(row)) for row in (firsts[differing[0]], differing[0]))
        notes.append(
            f"Texts with conflicting labels: {len(set(texts[differing])):,}, "
            f"the first in {' and '.join(places)}."
        )
    return notes
