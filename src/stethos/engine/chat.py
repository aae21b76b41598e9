"""Putting a chat through the model's own template, and finding a turn in what comes out."""

from bisect import bisect_left
from dataclasses import replace
from typing import Any

from jinja2 import TemplateError

from stethos.data.chats import Chat
from stethos.data.prompts import Range, Span, find_span
from stethos.engine.model import Model
from stethos.errors import InputError, first_line

_MARK = "\uf8f0"  # a private-use character, which no template writes


def render(model: Model, chat: Chat, where: str) -> str:
    """The text that the model sees. A chat that awaits a reply ends where the reply would begin."""
    if not model.tokenizer.chat_template:
        raise InputError(f"{model.name} has no chat template. Use a chat model, or plain texts.")
    awaits_reply = chat.messages[-1]["role"] != "assistant"
    try:
        return model.tokenizer.apply_chat_template(
            chat.messages, tools=chat.tools, add_generation_prompt=awaits_reply, tokenize=False
        )
    except (TemplateError, TypeError, ValueError) as error:
        raise InputError(f"The chat template refused {where}: {first_line(error)}.") from error


def check_tools_are_shown(model: Model, chat: Chat, where: str) -> None:
    if render(model, chat, where) == render(model, replace(chat, tools=None), where):
        raise InputError(
            f"The chat template of {model.name} ignores tools, so the model would not see them. "
            "Describe them in --system instead."
        )


def up_to_reply(chat: Chat, where: str) -> Chat:
    """The chat without the assistant's last reply."""
    messages = list(chat.messages)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise InputError(f"Only the assistant speaks in {where}, so it has no prompt to read.")
    return replace(chat, messages=messages)


def find_message(model: Model, chat: Chat, index: int, text: str, where: str) -> Range | None:
    """Where a message is in the rendered text: the part that changes when the message does.

    This needs nothing from the template, which may trim, escape or move what it is given.
    """
    messages = list(chat.messages)
    kept: dict[str, Any] = messages[index] if messages[index]["content"] else {}
    messages[index] = {**kept, "role": messages[index]["role"], "content": _MARK}
    other = render(model, replace(chat, messages=messages), where)
    start = _agreeing(text, other)
    stop = len(text) - _agreeing(text[start:][::-1], other[start:][::-1])
    return (start, stop) if start < stop else None


def _agreeing(a: str, b: str) -> int:
    """How many leading characters are the same."""
    size = min(len(a), len(b))
    return bisect_left(range(size), True, key=lambda last: a[: last + 1] != b[: last + 1])


def find_region(
    model: Model, chat: Chat, text: str, role: str | None, span: Span | None, where: str
) -> Range:
    """A role's last turn, or a span of it. With no role, a span of the last message that has it."""
    if role is None:
        indices = list(range(len(chat.messages)))[::-1][: None if isinstance(span, str) else 1]
    elif (last := chat.last(role)) is None:
        raise InputError(f"There is no {role} turn in {where}. Add one, or change --turn.")
    else:
        indices = [last]
    for index in indices:
        if not (turn := find_message(model, chat, index, text, where)):
            continue
        if span is None:
            return turn
        shown, content = text[turn[0] : turn[1]], chat.messages[index]["content"]
        # Offsets count in the message as written, of which the template may show only a part.
        cut = 0 if isinstance(span, str) else content.find(shown)
        within = span if isinstance(span, str) else (span[0] - cut, span[1] - cut)
        if cut >= 0 and (found := find_span(within, shown)):
            return turn[0] + found[0], turn[0] + found[1]
    if span is None:
        raise InputError(f"The {role} turn of {where} is empty, or the chat template drops it.")
    raise InputError(f"The span {span!r} matches nothing in {where}. Correct it or remove the row.")
