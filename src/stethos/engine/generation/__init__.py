"""Generation, from a local model or a server."""

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from stethos.data.chats import Chat
from stethos.engine.endpoints.address import Endpoint, endpoint_of
from stethos.engine.generation.contract import Draw, Prompt, Sample, Writer, sample_seed
from stethos.errors import InputError
from stethos.store.keys import digest

__all__ = ["Endpoint", "Sample", "generate", "open_writer"]


def generate(
    model: Any,
    prompts: str | Sequence[Prompt],
    *,
    samples: int | None = None,
    temperature: float | Sequence[float] = 0.0,
    max_tokens: int = 64,
    stop: str | Sequence[str] | None = None,
    seed: int | Sequence[int] = 0,
    chat: bool = False,
    cache: bool = True,
) -> list[list[Sample]]:
    """A list of samples for each prompt, each with `.text`, `.tokens` and `.logprobs`.

    Args:
        model: A hub name, a folder, a loaded model, or an endpoint such as NAME@URL.
        prompts: Each a text to continue, or a list of chat messages to reply to.
        samples: How many for each prompt. By default one for each temperature.
        temperature: One for all, or one for each sample. 0 takes the likeliest token.
        max_tokens: The most tokens to write.
        stop: A sample ends before the first of these strings.
        seed: One for all, or one for each prompt. A prompt's samples do not depend on the other
            prompts, except that a repeated prompt gets further samples.
        chat: Send each text as a user's message.
        cache: Reuse what was drawn before, and keep what is new.
    """
    asked = [_prompt(prompt, row, chat) for row, prompt in enumerate(_prompts(prompts), 1)]
    stops = (stop,) if isinstance(stop, str) else tuple(stop or ())
    if samples is None:
        samples = 1 if isinstance(temperature, Real) else len(temperature)  # type: ignore[arg-type]
    for name, count in {"samples": samples, "max_tokens": max_tokens}.items():
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"{name} must be a whole number from 1, not {count!r}.")
    heats = _each(temperature, Real, samples, "temperature", "sample")
    if not all(isinstance(string, str) and string for string in stops):
        raise InputError("Each stop must be a string that is not empty.")
    draws, seen = [], Counter[str]()
    for prompt, own in zip(asked, _each(seed, Integral, len(asked), "seed", "prompt"), strict=True):
        key = digest([prompt, int(own)])
        for index, heat in enumerate(map(float, heats), seen[key]):
            drawn = sample_seed(int(own), prompt, index, heat)
            draws.append(Draw(prompt, heat, drawn, int(max_tokens), stops))
        seen[key] += samples
    found = open_writer(model, cache=cache).write(draws)
    for place, sample in enumerate(found):
        if sample.error and not endpoint_of(model):  # a server's failure loses no other row
            raise InputError(f"Prompt {place // samples + 1} failed: {sample.error}.")
    return [found[start : start + samples] for start in range(0, len(found), samples)]


def open_writer(model: Any, *, cache: bool, **loading: Any) -> Writer:
    """Imports wait until here: a server needs no torch, and a local model no client."""
    if endpoint := endpoint_of(model):
        from stethos.engine.endpoints.writer import ServerWriter

        return ServerWriter(endpoint, cache=cache)
    from stethos.engine.generation.local import LocalWriter
    from stethos.engine.loading import load

    return LocalWriter(load(model, **loading), cache=cache)


def _prompts(prompts: Any) -> list[Any]:
    """One text, or one chat, stands for a list of it."""
    listed = [prompts] if isinstance(prompts, str) else list(prompts)
    return [listed] if listed and isinstance(listed[0], dict) else listed


def _prompt(prompt: Any, row: int, chat: bool) -> Prompt:
    if isinstance(prompt, str) and not chat:
        return prompt
    messages = Chat.of(prompt, f"prompt {row}").messages
    if messages[-1]["role"] == "assistant":
        raise InputError(f"Prompt {row} ends with the assistant's turn, so it awaits no reply.")
    return messages


def _each(value: Any, kind: type, count: int, name: str, unit: str) -> list[Any]:
    values = list(value) if hasattr(value, "__len__") else [value] * count
    if len(values) != count or not all(isinstance(v, kind) and 0 <= v < math.inf for v in values):  # type: ignore[operator]
        raise InputError(
            f"{name} must be a number from 0, or {count} of them: one for each {unit}."
        )
    return values
