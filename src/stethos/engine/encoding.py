"""From prompts to token ids, and to the tokens that are pooled for each state."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from stethos.data.prompts import Prompts, Range, find_span
from stethos.data.ragged import Integers, Ragged, ranges
from stethos.engine import chat
from stethos.engine.model import Model
from stethos.errors import InputError

Pool = Literal["last", "first", "mean", "all"]
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Reads:
    """Read k is the mean state of sequence rows[k], from token starts[k] up to stops[k]."""

    rows: Integers  # ascending
    starts: Integers
    stops: Integers
    words: Integers  # which word of its row, or 0

    def __len__(self) -> int:
        return len(self.rows)

    def pooled(self, pool: Pool) -> "Reads":
        if pool == "last":
            return replace(self, starts=self.stops - 1)
        if pool == "first":
            return replace(self, stops=self.starts + 1)
        if pool == "mean":
            return self
        lengths = self.stops - self.starts
        positions = ranges(self.starts, lengths)
        return Reads(
            self.rows.repeat(lengths), positions, positions + 1, self.words.repeat(lengths)
        )


@dataclass(frozen=True)
class Encoded:
    sequences: Ragged
    reads: Reads
    notes: list[str]

    @property
    def last_tokens(self) -> Integers:
        """The last token of each read."""
        return self.sequences.items[self.sequences.starts[self.reads.rows] + self.reads.stops - 1]


def default_pool(model: Model) -> Pool:
    """A decoder's last token has seen the whole text. An encoder has no such token."""
    return "last" if model.causal else "mean"


def encode(
    model: Model,
    prompts: Prompts,
    *,
    pool: Pool = "mean",
    start_token: bool = True,
    truncate: bool = False,
    max_tokens: int | None = None,
) -> Encoded:
    encoder = _Encoder(model, prompts, start_token, truncate, model.context(max_tokens))
    if (
        prompts.chats
        and (row := next((n for n, c in enumerate(prompts.chats) if c.tools), -1)) >= 0
    ):
        chat.check_tools_are_shown(model, prompts.chats[row], prompts.where(row))
    rows = range(len(prompts))
    parts = [encoder.encode(rows[at : at + _ROWS_AT_ONCE]) for at in rows[::_ROWS_AT_ONCE]]
    sequences = Ragged.join(part[0] for part in parts)
    if len(unknown := np.flatnonzero(sequences.items >= model.vocabulary)):
        where = prompts.where(int(sequences.owners[unknown[0]]))
        raise InputError(f"The model has no embedding for a token in {where}. Use its tokenizer.")
    reads = Reads(*np.concatenate([part[1] for part in parts]).T.copy())
    if not len(reads):
        raise InputError("The tokenizer gives no token for any word. Use another model.")
    return Encoded(sequences, reads.pooled(pool), encoder.notes(pool == "last" and model.causal))


class _Encoder:
    def __init__(
        self, model: Model, prompts: Prompts, start_token: bool, truncate: bool, limit: int
    ) -> None:
        self.model, self.prompts, self.truncate, self.limit = model, prompts, truncate, limit
        self.start = model.start_id if start_token and model.causal and not prompts.chats else None
        self.role = None if prompts.turn == "prompt" else prompts.turn
        self.aligned = bool(self.role or prompts.spans or prompts.words)
        self.opening, self.closing = _special_counts(model.tokenizer, bool(prompts.chats))
        self.truncated: list[int] = []
        self.unread_words: list[int] = []
        if self.aligned and not model.tokenizer.is_fast:
            raise InputError(
                f"The tokenizer of {model.name} gives no offsets to find a span or word by."
            )

    def encode(self, rows: range) -> tuple[Ragged, Integers]:
        """The rows' tokens, and their reads as (row, start, stop, word)."""
        texts, regions = zip(*map(self._text, rows), strict=True)
        try:
            "".join(texts).encode()
        except UnicodeEncodeError as error:
            row = rows[np.searchsorted(np.cumsum([*map(len, texts)]), error.start, "right")]
            raise InputError(
                f"There is half of a character in {self.prompts.where(row)}."
            ) from None
        tokens = self.model.tokenizer(
            list(texts),
            add_special_tokens=not self.prompts.chats,  # a chat template writes its own
            return_offsets_mapping=self.aligned,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
        offsets = tokens["offset_mapping"] if self.aligned else [[] for _ in rows]
        sequences, reads = [], []
        for row, ids, places, region in zip(
            rows, tokens["input_ids"], offsets, regions, strict=True
        ):
            if len(ids) <= self.opening + self.closing:
                raise InputError(
                    f"The text of {self.prompts.where(row)} has no tokens. Fill it in or remove it."
                )
            first = self._begin(ids, places)
            if len(ids) > self.limit:
                self._shorten(row, ids, places)
            sequences.append(ids)
            if region is None:
                reads.append((row, min(first, len(ids) - 1), len(ids), 0))
            else:
                reads += self._align(row, region, places, first)
        return Ragged.of(sequences), np.array(reads, dtype=np.int64).reshape(-1, 4)

    def notes(self, reads_last: bool) -> list[str]:
        texts = (
            self.prompts.texts if reads_last and not (self.aligned or self.prompts.framed) else []
        )
        counted = {
            f"Texts cut to {self.limit:,} tokens": self.truncated,
            "Words left out because they have no token": self.unread_words,
            "Texts that end in white space, which is then the token read": [
                row for row, text in enumerate(texts) if text[-1].isspace()
            ],
        }
        return [
            f"{what}: {len(rows):,}, the first in {self.prompts.where(rows[0])}."
            for what, rows in counted.items()
            if rows
        ]

    def _text(self, row: int) -> tuple[str, list[Range] | None]:
        """What to tokenize, and the parts to read, where that is not all of it."""
        prompts = self.prompts
        span = prompts.spans[row] if prompts.spans else None
        if prompts.chats:
            talk, where = prompts.chats[row], prompts.where(row)
            talk = chat.up_to_reply(talk, where) if prompts.turn == "prompt" else talk
            text = chat.render(self.model, talk, where)
            if not self.aligned:
                return text, None
            return text, [chat.find_region(self.model, talk, text, self.role, span, where)]
        text = prompts.texts[row]
        if span is None:
            return text, prompts.words[row] if prompts.words else None
        if not (found := find_span(span, text)):
            raise InputError(
                f"The span {span!r} matches nothing in {prompts.where(row)}. "
                "Correct it or remove the row."
            )
        return text, [found]

    def _begin(self, ids: list[int], places: list[Range]) -> int:
        """See that there is one start token, and say which is the first token to read."""
        if self.start is None:
            return int(self.model.causal and bool(self.opening or self.prompts.chats))
        if not self.opening and ids[0] != self.start:
            ids.insert(0, self.start)
            places.insert(0, (0, 0))
        elif ids[:2] == [self.start] * 2:
            del ids[0], places[:1]
        return 1

    def _shorten(self, row: int, ids: list[int], places: list[Range]) -> None:
        if not self.truncate:
            raise InputError(
                f"The text of {self.prompts.where(row)} has {len(ids):,} tokens, and the limit is "
                f"{self.limit:,}. Shorten it, or add --truncate."
            )
        self.truncated.append(row)
        excess = len(ids) - self.limit
        start = 1 if self.prompts.framed else self.limit - self.closing
        del ids[start : start + excess], places[start : start + excess]

    def _align(
        self, row: int, regions: list[Range], places: list[Range], first: int
    ) -> list[tuple[int, int, int, int]]:
        """The tokens that overlap each region."""
        offsets = np.array(places)
        real = np.flatnonzero((offsets[:, 1] > offsets[:, 0]) & (np.arange(len(places)) >= first))
        begins, ends = map(np.array, zip(*regions, strict=True))
        starts = np.searchsorted(offsets[real, 1], begins, "right")
        stops = np.searchsorted(offsets[real, 0], ends, "left")
        found = np.flatnonzero((starts < stops) & (begins < ends))
        if len(found) < len(regions):
            if not self.prompts.words:
                cause = (
                    "was cut off by --truncate" if row in self.truncated[-1:] else "has no token"
                )
                raise InputError(f"The part to read in {self.prompts.where(row)} {cause}.")
            self.unread_words += [row] * (len(regions) - len(found))
        spans = np.stack([real[starts[found]], real[stops[found] - 1] + 1, found], axis=1)
        return [(row, start, stop, word) for start, stop, word in spans.tolist()]


def _special_counts(tokenizer: Any, templated: bool) -> tuple[int, int]:
    """How many tokens the tokenizer itself puts before a text, and after."""
    if templated:
        return 0, 0
    special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    if all(special):
        return len(special), 0
    return special.index(0), special[::-1].index(0)
