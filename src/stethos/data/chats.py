"""Conversations, as users write them down."""

import json
from dataclasses import dataclass
from typing import Any, Self

from stethos.errors import InputError

_ROLES = {"human": "user", "gpt": "assistant"}  # as ShareGPT files name them


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]
    tools: list[Any] | None = None

    @classmethod
    def of(cls, cell: Any, where: str, system: str | None = None, tools: Any = None) -> Self:
        """From a list of messages, or from a text that the user says."""
        cell = [{"role": "user", "content": cell}] if isinstance(cell, str) else cell
        if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], list):
            cell = cell[0]
        if not isinstance(cell, list) or not cell:
            raise InputError(f"There are no messages in {where}. Fill it in or remove it.")
        messages = [_message(message, where) for message in cell]
        if not any(text_of(message).strip() for message in messages):
            raise InputError(f"The messages in {where} are empty. Fill them in or remove it.")
        if system:
            if messages[0]["role"] == "system":
                raise InputError(f"There is a system message in {where}. Leave --system out.")
            messages.insert(0, {"role": "system", "content": system})
        return cls(messages, _tools(tools, where))

    def __str__(self) -> str:
        """All that the model is given, as a person or a bag of words would read it."""
        lines = [f"{message['role']}: {text_of(message)}" for message in self.messages]
        tools = [f"tools: {json.dumps(self.tools, ensure_ascii=False)}"] if self.tools else []
        return "\n".join(lines + tools)

    def last(self, role: str) -> int | None:
        """Which message is this role's last."""
        roles = [message["role"] for message in self.messages]
        return len(roles) - 1 - roles[::-1].index(role) if role in roles else None


def is_chat(cell: Any) -> bool:
    while isinstance(cell, list) and cell:
        cell = cell[0]
    return isinstance(cell, dict)


def text_of(message: dict[str, Any]) -> str:
    calls = message.get("tool_calls")
    return message["content"] + (json.dumps(calls, ensure_ascii=False) if calls else "")


def _message(message: Any, where: str) -> dict[str, Any]:
    fields = (
        {k: v for k, v in message.items() if v is not None} if isinstance(message, dict) else {}
    )
    role = fields.pop("role", None) or fields.pop("from", None)
    if not isinstance(role, str) or not fields.keys() & {"content", "value", "tool_calls"}:
        raise InputError(
            f"A message in {where} lacks its role or content. "
            'Write each as {"role": "user", "content": "..."}.'
        )
    content = fields.pop("content" if "content" in fields else "value", "")
    if isinstance(content, list):
        if not all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            raise InputError(f"A message in {where} holds more than text. Only text can be read.")
        content = "".join(part["text"] for part in content)
    role = role.strip().lower()
    return {"role": _ROLES.get(role, role), "content": str(content), **fields}


def _tools(tools: Any, where: str) -> list[Any] | None:
    if isinstance(tools, str) and tools.strip():
        try:
            tools = json.loads(tools)
        except ValueError:
            raise InputError(
                f"The tools for {where} are not JSON. Give --tools a column, a JSON file or JSON."
            ) from None
    if not tools or isinstance(tools, str):
        return None
    return tools if isinstance(tools, list) else [tools]
