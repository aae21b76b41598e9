"""A model, read at a monitor's layer and no deeper."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from stethos.data.ragged import Integers, Ragged, runs
from stethos.engine.capture import capture_states
from stethos.engine.encoding import Encoded, Reads
from stethos.engine.fingerprint import cache_key, fingerprint
from stethos.engine.model import Model
from stethos.engine.stack import Stack
from stethos.methods.detector import Detector, smoothed
from stethos.stats.measures import Array
from stethos.store.keys import digest
from stethos.studies.monitor.inputs import options_of
from stethos.studies.monitor.spec import Identity, Reading
from stethos.workflows.examples import Examples
from stethos.workflows.reading import encode_prompts, loaded
from stethos.workflows.sources import source_of

_STATES_AT_ONCE = 1 << 14
_TOKENIZER_TEST = "Ça va?  It's 12,345.6 km\n\tto 東京 🙂 "


def opened_like(known: Identity, model: Any, options: Any) -> Model:
    """The monitor's own model or another, loaded as that one was unless told otherwise."""
    given = dict(options)
    if model is None:
        model, given["revision"] = known.name, given["revision"] or known.revision
    if source_of(model):
        given["dtype"] = given["dtype"] or known.dtype
    if getattr(model, "blocks_name", None) != known.blocks:
        given["blocks"] = given["blocks"] or known.blocks
    return loaded(model, given)


def identity_of(model: Model, options: Any) -> Identity:
    tokenizer = model.tokenizer
    pieces = sorted(tokenizer.get_vocab().items())
    rules = [tokenizer(_TOKENIZER_TEST)["input_ids"], tokenizer.bos_token_id]
    return Identity(
        name=str(path.resolve()) if (path := Path(model.name)).is_dir() else model.name,
        fingerprint=fingerprint(model, cache=options["cache"]),
        tokenizer=digest([pieces, rules, tokenizer.chat_template]),
        dtype=str(Stack.of(model).like.dtype).removeprefix("torch."),
        revision=options["revision"],
        blocks=model.blocks_name,
    )


@dataclass(frozen=True)
class Measured:
    """A live monitor's row has the highest of its tokens' scores. Any other row has one state."""

    scores: Array
    distances: Array
    by_token: Ragged

    @classmethod
    def of(cls, values: Array, lengths: Array, window: int | None) -> Self:
        """From a detector's values for each row's states, end to end."""
        rows = Ragged.split(values[0], lengths)
        if window:
            rows = replace(rows, items=smoothed(values[0], rows, window))
        distances = np.add.reduceat(values[1], rows.starts) / lengths
        return cls(np.maximum.reduceat(rows.items, rows.starts).astype(float), distances, rows)


@dataclass(frozen=True)
class Reader:
    model: Model
    reading: Reading
    layer: int
    cache: bool = False

    def encode(self, examples: Examples, **changes: Any) -> Encoded:
        encoded = encode_prompts(self.model, examples, options_of(self.reading, **changes))
        return choosing(encoded) if self.reading.window else encoded

    def states(self, encoded: Encoded, where: Callable[[int], str]) -> Iterator[Tensor]:
        """The state of each read, some rows at a time."""
        key = cache_key(self.model, self.cache)
        at_once = max(_STATES_AT_ONCE, len(encoded.reads) // 256)
        for rows in runs(np.bincount(encoded.reads.rows), at_once):
            yield capture_states(
                self.model,
                part(encoded, np.arange(rows.start, rows.stop)),
                lambda row, first=rows.start: where(first + row),  # type: ignore[misc]
                site=self.reading.framing.site,
                layers=[self.layer],
                cache_key=key,
            )[1][0]

    def measure(
        self, detector: Detector, encoded: Encoded, where: Callable[[int], str]
    ) -> Measured:
        values = np.hstack([detector(states).numpy() for states in self.states(encoded, where)])
        return Measured.of(values, np.bincount(encoded.reads.rows), self.reading.window)


def choosing(encoded: Encoded) -> Encoded:
    """The states that `generate` goes through: that which chose each token, and then the end."""
    reads = encoded.reads
    starts = np.minimum(np.maximum(reads.starts - 1, 1), reads.stops - 1)  # never the outlier at 0
    return replace(encoded, reads=replace(reads, starts=starts).pooled("all"))


def joined(parts: Sequence[Encoded]) -> Encoded:
    firsts = np.cumsum([0, *(len(part.sequences) for part in parts)])
    reads = [replace(p.reads, rows=p.reads.rows + at) for p, at in zip(parts, firsts, strict=False)]
    columns = zip(*(vars(part).values() for part in reads), strict=True)
    sequences = Ragged.join(part.sequences for part in parts)
    return Encoded(sequences, Reads(*map(np.concatenate, columns)), [])


def part(encoded: Encoded, rows: Integers) -> Encoded:
    """Some of the rows, in ascending order."""
    within = np.isin(encoded.reads.rows, rows)
    reads = Reads(*(column[within] for column in vars(encoded.reads).values()))
    renumbered = replace(reads, rows=rows.searchsorted(reads.rows))
    return Encoded(encoded.sequences.take(rows), renumbered, [])
