"""Writing with a model whose weights are here."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from stethos.data.chats import Chat
from stethos.data.ragged import Integers, Ragged, runs
from stethos.engine.chat import render
from stethos.engine.fingerprint import cache_key
from stethos.engine.generation.contract import Draw, Prompt, Sample, cached_samples
from stethos.engine.generation.loop import Decoder, write_rows
from stethos.engine.generation.plain_decoder import PlainDecoder, can_cache
from stethos.engine.generation.rows import Row, Spelling
from stethos.engine.generation.tree_decoder import TreeDecoder
from stethos.engine.kernels import fast_kernels
from stethos.engine.model import Model
from stethos.engine.planning import best_layout, reach
from stethos.engine.shrinking import shrinking
from stethos.engine.stack import Stack, unwrapped
from stethos.engine.taps import evaluating
from stethos.engine.tree import shared_with_previous
from stethos.errors import InputError
from stethos.notices import progress
from stethos.store.keys import digest

_CPU_BYTES = 3 << 30  # for the keys and values of the rows that are written together
_MOST_ROWS = 2048


class LocalWriter:
    varies = True

    def __init__(self, model: Model, *, cache: bool) -> None:
        if not (model.causal or getattr(model.config, "is_encoder_decoder", False)):
            raise InputError(f"{model.name} is an encoder, and cannot write. Use a language model.")
        self.model, self.name, self._cache = model, model.name, cache
        self.chats = bool(model.tokenizer.chat_template)
        self._spelling = Spelling(model.tokenizer)
        self._lock = threading.Lock()  # the network is patched while it runs

    def write(self, draws: Sequence[Draw], description: str = "Generating") -> list[Sample]:
        with self._lock:
            source = self._source() if self._cache and draws else None
            return cached_samples(source, draws, lambda new: self._written(new, description))

    def _source(self) -> str | None:
        function = cache_key(self.model, cache=True)
        ends = None if self.model.stamp else sorted(self._ends)  # the stamp covers the files
        return function and digest(
            [function, self._vocabulary, self.model.tokenizer.chat_template, ends]
        )

    @cached_property
    def _vocabulary(self) -> str:
        return digest([self.model.tokenizer.get_vocab(), self.model.tokenizer.encode("a b")])

    @cached_property
    def _network(self) -> Any:
        """The model with its output head."""
        network = unwrapped(self.model)
        if not network.can_generate():
            raise InputError(f"{self.name} has no language-model head, so it cannot write.")
        return network

    @cached_property
    def _ends(self) -> frozenset[int]:
        own = self._network.generation_config.eos_token_id
        ends = own if isinstance(own, list) else [own]
        return frozenset({*ends, self.model.tokenizer.eos_token_id} - {None})

    def _written(self, draws: list[Draw], description: str) -> Iterator[tuple[int, Sample]]:
        return shrinking(partial(self._attempt, draws, description), np.arange(len(draws)))

    def _attempt(
        self, draws: list[Draw], description: str, places: Integers, share: float
    ) -> Iterator[tuple[int, Sample]]:
        self._share, rows, encoded = share, [], dict[str, tuple[str, list[int]]]()
        for place, draw in ((place, draws[place]) for place in places.tolist()):
            if (key := digest(draw.prompt)) not in encoded:
                encoded[key] = self._encoded(draw.prompt)
            row = self._row(place, draw, *encoded[key])
            if problem := self._problem(row):
                yield place, Sample(None, error=problem)
            else:
                rows.append(row)
        rows.sort(key=lambda row: row.prompt)
        stack = Stack.of(self.model)
        # Most rows end, or share their tokens, long before their limit.
        tokens = sum(min(row.room, 16) for row in rows)
        with (
            evaluating(self._network),
            fast_kernels(self._network, tokens, steps=True),
            progress(description, len(rows), "sample") as bar,
        ):
            for decoder, wave in self._waves(stack, rows):
                for row in write_rows(decoder, wave):
                    yield row.place, row.sample()
                    bar.update()

    def _encoded(self, prompt: Prompt) -> tuple[str, list[int]]:
        plain = isinstance(prompt, str)
        text = prompt if isinstance(prompt, str) else render(self.model, Chat(prompt), "a prompt")
        return text, self._ids(text, plain)

    def _ids(self, text: str, special: bool) -> list[int]:
        whole = text.encode(errors="replace").decode()  # tokenizers refuse half a character
        return self.model.tokenizer.encode(whole, add_special_tokens=special, verbose=False)

    def _row(self, place: int, draw: Draw, text: str, prompt: list[int]) -> Row:
        causal, given = self.model.causal, None
        if draw.given is not None:
            # As the model would have met it, unless a token straddles the join.
            joined = self._ids(text + draw.given, isinstance(draw.prompt, str)) if causal else []
            clean = joined[: len(prompt)] == prompt
            given = joined[len(prompt) :] if clean else self._ids(draw.given, False)
        room = min(draw.max_tokens, self._room(prompt)) if given is None else len(given)
        return Row(place, draw, prompt, given, room, self._spelling, self._ends, not causal)

    def _room(self, prompt: list[int]) -> int:
        return self._context - len(prompt) * self.model.causal

    @cached_property
    def _context(self) -> int:
        return self.model.context()

    def _problem(self, row: Row) -> str | None:
        if not row.prompt or row.given == []:
            return "the text has no tokens"
        if len(row.prompt) > self._context or not 0 < row.room <= self._room(row.prompt):
            needed = len(row.prompt) + max(row.room, 1)
            return f"it needs {needed:,} tokens, and the model's limit is {self._context:,}"
        if max(row.prompt + (row.given or [])) >= self._network.get_input_embeddings().weight.size(
            0
        ):
            return "the model has no embedding for one of its tokens"
        return None

    def _waves(self, stack: Stack, rows: list[Row]) -> Iterator[tuple[Decoder, list[Row]]]:
        """Runs of rows that fit in memory together, each with a decoder that is right for it."""
        takes_tree = self.model.causal and best_layout(stack) == "tree"
        longest = reach(self.model.config) if takes_tree else 0
        if near := [row for row in rows if len(row.prompt) + row.room <= longest]:
            prompts, tree = (
                Ragged.of([row.prompt for row in near]),
                TreeDecoder(stack, self._network),
            )
            own = prompts.lengths - shared_with_previous(prompts)
            yield from ((tree, wave) for wave in self._fitting(stack, near, own))
        if far := [row for row in rows if len(row.prompt) + row.room > longest]:
            plain = PlainDecoder(stack, self._network, caches=can_cache(stack, self._network))
            far.sort(key=lambda row: len(row.prompt))
            for length, alike in groupby(far, lambda row: len(row.prompt)):
                # Forking the cache copies it, and a pass over whole prompts needs room as well.
                yield from ((plain, wave) for wave in self._fitting(stack, [*alike], 3 * length))

    def _fitting(self, stack: Stack, rows: list[Row], own: Any) -> Iterator[list[Row]]:
        """`own` is how many of its prompt's tokens each row needs memory for."""
        text, like = self.model.config.get_text_config(), stack.like
        heads = getattr(text, "num_attention_heads", None) or 1
        kept = getattr(text, "num_key_value_heads", None) or heads
        size = getattr(text, "head_dim", None) or stack.width // heads
        per_token = 2 * len(stack.blocks) * kept * size * like.element_size()
        budget = _free_bytes(like.device) // 3 if like.is_cuda else _CPU_BYTES
        logits = 12 * self.model.vocabulary
        costs = (own + np.array([row.room for row in rows])) * per_token + logits
        waves = runs(costs.clip(min=budget // _MOST_ROWS), int(self._share * budget))
        return (rows[run] for run in waves)


def _free_bytes(device: torch.device) -> int:
    """What torch holds in reserve is free too."""
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare
