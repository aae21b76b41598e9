"""The tokens around a prompt, by which one that was tokenized in another way is known."""

from contextlib import suppress
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from stethos.data.table import Table
from stethos.data.wording import quoted
from stethos.engine.model import Model
from stethos.engine.stack import Stack
from stethos.errors import InputError
from stethos.studies.monitor.inputs import framed, options_of
from stethos.studies.monitor.spec import Reading
from stethos.workflows.reading import encode_prompts

# Stand-ins for the user's text, which share no token and merge with their neighbours differently.
_UNLIKE = ["A", "7", "the end.", "?", " x "]
_REMEDY = "Tokenize with monitor.prompts(...), or fit the monitor on prompts like this."


class Frame:
    """Worked out from the options and not saved, as a chat template may write the date."""

    def __init__(self, model: Model, reading: Reading) -> None:
        framing = reading.framing
        before_reply = reading.form in ("text", "prompt") and framing.turn in (None, "prompt")
        if not model.causal or not (
            reading.window or (before_reply and framing.pool == "last" and not framing.span)
        ):
            raise InputError(
                "This monitor's threshold is for one score of a whole text, and at every token "
                "its false alarms would grow with length. To watch generation, fit it with --live."
            )
        self.model, self.reading = model, reading
        table = Table("<prompts>", dict.fromkeys([framing.text, *reading.columns], _UNLIKE))
        tools = None if framing.tools in reading.columns else framing.tools
        prompts = self._tokenized(table, tools=tools)
        own_system = framing.system in reading.columns or (reading.lists and not framing.system)
        if reading.form != "text" and (own_system or tools != framing.tools):
            # Each chat may bring its own system prompt or tools, which the template writes first.
            for system in (None, "Z"):
                with suppress(InputError):  # some templates take no system prompt
                    prompts += self._tokenized(table, system=system, tools=tools)
        added = model.tokenizer.added_tokens_decoder
        self.special = {token for token, about in added.items() if about.special}
        self.special -= {model.tokenizer.unk_token_id}
        self.counts = {token: max(ids.count(token) for ids in prompts) for token in self.special}
        self.opening = self._common_start(prompts)
        self.closing = self._common_start([ids[::-1] for ids in prompts])[::-1]
        self.reversible = all(map(self._is_canonical, prompts))

    def check(self, ids: list[int], where: str) -> None:
        opening, closing = self.opening, self.closing
        if ids[: len(opening)] != opening:
            problem = f"does not begin with {self._written(opening)}"
        elif closing and ids[-len(closing) :] != closing:
            problem = f"does not end with {self._written(closing)}"
        elif extra := self._extra(ids):
            problem = f"has an extra {self._written(extra[:1])}"
        elif len(ids) < 2:
            problem = "has only its first token, whose state is an outlier"
        else:
            return
        raise InputError(f"Unlike in fitting, {where} {problem}. {_REMEDY}")

    def notes(self, ids: list[int]) -> list[str]:
        """This is no refusal, since a conversation may go on from the tokens of a reply."""
        if not self.reversible or self._is_canonical(ids):
            return []
        return ["The prompt is split into other tokens than the tokenizer would give its text."]

    def padded(self, table: Table) -> dict[str, Tensor]:
        prompts, tokenizer = self._tokenized(table), self.model.tokenizer
        longest, pad = max(map(len, prompts)), tokenizer.pad_token_id or 0
        device = Stack.of(self.model).like.device
        return {
            name: torch.tensor([[fill] * (longest - len(r)) + r for r in rows], device=device)
            for name, fill, rows in (
                ("input_ids", pad, prompts),
                ("attention_mask", 0, [[1] * len(ids) for ids in prompts]),
            )
        }

    def _extra(self, ids: list[int]) -> list[int]:
        """A start token given twice, or a chat's marks where the monitor knows plain texts."""
        if self.reading.form == "text":
            return [t for t in self.special.intersection(ids) if ids.count(t) > self.counts[t]]
        return ids[:1] if ids[:2] == ids[:1] * 2 != self.opening[:2] else []

    def _tokenized(self, table: Table, **changes: Any) -> list[list[int]]:
        changes |= {"span": None, "turn": None if self.reading.form == "text" else "prompt"}
        # A prompt has no span yet, so it need not have the column of one.
        spans = (self.reading.framing.span or "").split(",")
        needed = [name for name in self.reading.columns if name not in spans]
        examples = framed(self.reading.model_copy(update={"columns": needed}), table, **changes)
        sequences = encode_prompts(self.model, examples, options_of(self.reading)).sequences
        return [sequences[row].tolist() for row in range(len(sequences))]

    def _common_start(self, rows: list[list[int]]) -> list[int]:
        """Less its last token, where that could merge with the user's text."""
        columns = takewhile(lambda at: len(set(at)) == 1, zip(*rows, strict=False))
        common = [same[0] for same in columns]
        return common if self.special.issuperset(common[-1:]) else common[:-1]

    def _is_canonical(self, ids: list[int]) -> bool:
        tokenizer = self.model.tokenizer
        text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"] == ids

    def _written(self, ids: list[int]) -> str:
        return quoted(self.model.tokenizer.decode(ids))
