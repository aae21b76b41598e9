"""CoNLL-U: one row per sentence, and in each cell one value per word."""

import io
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from stethos.data.cells import build_table
from stethos.data.table import Table, place
from stethos.errors import InputError, first_line

_COLUMNS = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "depth", "space_after")

Word = dict[str, Any]


def read_treebank(text: str, source: str) -> Table:
    from conllu.exceptions import ParseException
    from conllu.parser import parse_token_and_metadata

    sentences, starts = [], []
    for start, block in _blocks(text):
        try:
            words = _words(parse_token_and_metadata(block))
        except (ParseException, ValueError) as error:
            raise InputError(
                f"The sentence at {place(start, source, 'line')} is not valid CoNLL-U "
                f"({first_line(error)}). Mend or remove it."
            ) from None
        if words:
            sentences.append(words)
            starts.append(start)
    features = {name for words in sentences for word in words for name in word} - set(_COLUMNS)
    names = [*_COLUMNS, *sorted(features)]
    columns = ([[word.get(name) for word in words] for words in sentences] for name in names)
    return build_table(source, names, columns, positions=starts, unit="the sentence at line")


def _blocks(text: str) -> Iterator[tuple[int, str]]:
    """Each sentence's first line number and its lines. The parser does not keep the numbers."""
    lines = enumerate(io.StringIO(text, newline=None), 1)
    for blank, run in groupby(lines, key=lambda numbered: numbered[1].isspace()):
        if not blank:
            numbers, block = zip(*run, strict=True)
            yield numbers[0], "".join(block)


def _words(tokens: Any) -> list[Word]:
    if any("misc" not in token for token in tokens):
        raise ValueError("a line has fewer than 10 fields")
    words = [token for token in tokens if isinstance(token["id"], int)]
    if [word["id"] for word in words] != list(range(1, len(words) + 1)):
        raise ValueError("its words are not numbered 1, 2, 3 and so on")
    depths = _depths([word["head"] for word in words])
    return [
        {**_annotations(word), "depth": depth, "space_after": space}
        for word, depth, space in zip(words, depths, _spaces(tokens, words), strict=True)
    ]


def _annotations(word: Word) -> Word:
    features = word["feats"] or {}
    annotations = {
        name: None if word[name] == "_" else word[name]
        for name in ("lemma", "upos", "xpos", "head", "deprel")
    }
    annotations["form"] = word["form"]
    if word["form"] == "_":  # a real underscore, not a missing value
        annotations["lemma"] = word["lemma"]
    annotations["feats"] = "|".join(f"{name}={value}" for name, value in features.items()) or None
    for name, value in features.items():
        # Irish, for one, has a feature called Form.
        annotations[f"feats_{name.lower()}" if name.lower() in _COLUMNS else name.lower()] = value
    return annotations


def _depths(heads: list[int | None]) -> list[int | None]:
    """Steps from each word up to the root word. None where a head on the way is not given."""
    depths: dict[int | None, int | None] = {0: -1, None: None}
    for word in range(1, len(heads) + 1):
        path: list[int] = []
        ancestor: int | None = word
        while ancestor not in depths:
            if ancestor is None or not 0 < ancestor <= len(heads) or len(path) > len(heads):
                raise ValueError("its heads do not form a tree")
            path.append(ancestor)
            ancestor = heads[ancestor - 1]
        base = depths[ancestor]
        for steps, descendant in enumerate(reversed(path), 1):
            depths[descendant] = None if base is None else base + steps
    return [depths[word] for word in range(1, len(heads) + 1)]


def _spaces(tokens: Any, words: list[Word]) -> list[bool]:
    spaces = [_space_after(word) for word in words]
    for token in tokens:
        if isinstance(token["id"], tuple) and token["id"][1] == "-":
            first, _, last = token["id"]
            if last > len(words):
                raise ValueError(f"the range {first}-{last} runs past its last word")
            # "did" and "n't" spell their token. "de" and "le" do not spell "du", so stay apart.
            joined = "".join(word["form"] for word in words[first - 1 : last]) == token["form"]
            spaces[first - 1 : last] = [*[not joined] * (last - first), _space_after(token)]
    return spaces


def _space_after(token: Word) -> bool:
    return (token["misc"] or {}).get("SpaceAfter") != "No"
