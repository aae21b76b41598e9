"""The options that studies share. Each is declared once, for Python and for the command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict


@dataclass(frozen=True)
class Option:
    help: str
    default: Any = None


class RunOptions(TypedDict, total=False):
    """Running"""

    out: Annotated[Path | None, Option("A folder to save the result in.")]
    figures: Annotated[
        list[Literal["svg", "png", "pdf"]] | None, Option("Also save each chart in these formats.")
    ]
    cache: Annotated[bool, Option("Reuse what was computed before, and keep what is new.", True)]
    device: Annotated[
        str | None, Option("Such as cpu or cuda:1. By default, the best that there is.")
    ]


class ModelOptions(TypedDict, total=False):
    """The model"""

    dtype: Annotated[
        str | None,
        Option("float32, bfloat16 or float16. By default float32 on a CPU, else as it is stored."),
    ]
    revision: Annotated[str | None, Option("A branch, tag or commit on the hub.")]
    blocks: Annotated[
        str | None, Option("The list of blocks to read, by name, such as decoder.block in T5.")
    ]
    trust_remote_code: Annotated[bool, Option("Run the code that comes with the model.", False)]


class FileOptions(TypedDict, total=False):
    """The file"""

    encoding: Annotated[str | None, Option("Its text encoding, where that is guessed wrongly.")]
    sheet: Annotated[str | None, Option("The sheet to read from a workbook.")]


class PromptOptions(TypedDict, total=False):
    """What the model is given"""

    text: Annotated[str | None, Option("The column of texts, chat messages or word lists.")]
    template: Annotated[
        str | None, Option("A frame for each text, such as 'Review: {text} Stars: {stars}'.")
    ]
    chat: Annotated[bool, Option("Put plain texts through the chat template, as a user's.", False)]
    system: Annotated[str | None, Option("A system prompt, or a column of them.")]
    tools: Annotated[Any, Option("Tool definitions for a chat: a column, a JSON file or JSON.")]
    start_token: Annotated[
        bool, Option("Put a start token, which is never read, before a decoder's text.", True)
    ]
    truncate: Annotated[bool, Option("Cut texts that are too long, and count them.", False)]
    max_tokens: Annotated[int | None, Option("The most tokens in a text. By default the model's.")]


class SiteOptions(TypedDict, total=False):
    """What is read"""

    pool: Annotated[
        Literal["last", "first", "mean", "all"] | None,
        Option("Which tokens. By default last for decoders, else mean. all keeps each token."),
    ]
    turn: Annotated[
        Literal["prompt", "user", "assistant", "system", "tool"] | None,
        Option("In a chat: this role's last turn, or the prompt before the last reply."),
    ]
    span: Annotated[
        Any, Option("Only this part: a column of substrings or offsets, two columns, or a text.")
    ]
    site: Annotated[str, Option("block, attention, mlp, heads, or a module's name.", "block")]
    layers: Annotated[
        list[int] | None, Option("Only these layers. 0 is the first block's input, -1 the last.")
    ]


class ReadOptions(RunOptions, ModelOptions, FileOptions, PromptOptions, SiteOptions, total=False):
    """All that a study needs to turn a model and data into activations."""


GROUPS = (PromptOptions, SiteOptions, FileOptions, ModelOptions, RunOptions)


def with_defaults(**given: Any) -> ReadOptions:
    """Every option, for code that calls the workflows without going through a study."""
    hints = ReadOptions.__annotations__.items()
    return {name: hint.__metadata__[0].default for name, hint in hints} | given  # type: ignore[return-value]
