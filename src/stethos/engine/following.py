"""Following someone else's `generate`, token by token, within its own forward passes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import StoppingCriteriaList

from stethos.engine.model import Model
from stethos.engine.patching import replaced
from stethos.engine.stack import unwrapped
from stethos.engine.taps import Tap, change_tap
from stethos.errors import InputError

# With any of these, a row's forward passes are not one for each of its tokens.
_UNFOLLOWABLE = (
    "assistant_model",
    "assistant_early_exit",
    "prompt_lookup_num_tokens",
    "custom_generate",
    "token_healing",
    "inputs_embeds",
)


@dataclass(frozen=True)
class Call:
    """What `generate` was asked."""

    prompts: list[list[int]]  # without their padding
    copies: int  # rows for each prompt
    ends: list[int]  # the tokens that end a row
    pad: int | None  # what fills a row that has ended


class Follower(Protocol):
    def step(self, tokens: Tensor, states: list[Tensor]) -> Tensor:
        """Take each row's new token, and at each tap the state that chose it. Say which stop."""

    def finish(self, steps: int) -> None:
        """`generate` kept so many of the steps. On a GPU it may have run one ahead."""


@contextmanager
def following(
    model: Model, taps: Sequence[Tap], begin: Callable[[Call], Follower]
) -> Iterator[None]:
    """Give each call of the network's `generate` a follower, which may refuse the call."""
    network = unwrapped(model)
    original = network.generate
    if hasattr(original, "is_followed"):  # blocks in two threads could end in the wrong order
        raise InputError("This model is being watched already. Give all monitors to one watch.")

    @wraps(original)
    def generate(
        inputs: Any = None,
        generation_config: Any = None,
        logits_processor: Any = None,
        stopping_criteria: Any = None,
        *args: Any,
        **named: Any,
    ) -> Any:
        ids: Any = named.get("input_ids") if inputs is None else inputs
        follower = begin(_call(ids, named, [generation_config, network.generation_config]))
        steps = _Steps(follower, len(taps))
        criteria = StoppingCriteriaList([*(stopping_criteria or ()), steps])
        with ExitStack() as hooks:
            for index, tap in enumerate(taps):
                hooks.enter_context(change_tap(tap, partial(steps.keep, index), steps.is_ours))
            output = original(inputs, generation_config, logits_processor, criteria, *args, **named)
        follower.finish(getattr(output, "sequences", output).shape[1] - ids.shape[1])
        return output

    generate.is_followed = True  # type: ignore[attr-defined]
    with replaced(network, "generate", generate):
        yield


def _call(ids: Any, named: dict[str, Any], configs: list[Any]) -> Call:
    def setting(name: str) -> Any:
        found = (getattr(config, name, None) for config in configs)
        return named.get(name, next((value for value in found if value is not None), None))

    used = [name for name in _UNFOLLOWABLE if (v := setting(name)) is not None and v is not False]
    used += [name for name in ("num_beams", "guidance_scale") if setting(name) not in (None, 1)]
    if used:
        raise InputError(f"Only greedy and sampled decoding can be watched. Leave out {used[0]}.")
    if not isinstance(ids, Tensor) or ids.ndim != 2:
        raise InputError("A watched `generate` needs input_ids of shape [rows, tokens].")
    mask = named.get("attention_mask")
    real = torch.ones_like(ids) if mask is None else mask[:, -ids.shape[1] :].to(ids.device)
    if not real[:, -1].all():
        raise InputError(
            "The prompts are padded on the right, so the model would continue from padding. "
            "Set the tokenizer's padding_side to 'left'."
        )
    ends = (
        [] if (end := setting("eos_token_id")) is None else torch.as_tensor(end).view(-1).tolist()
    )
    pad = setting("pad_token_id")
    return Call(
        [row[kept].tolist() for row, kept in zip(ids.cpu(), real.bool().cpu(), strict=True)],
        setting("num_return_sequences") or 1,
        ends,
        None if pad is None or not ends else int(pad),
    )


class _Steps:
    """A stopping criterion, since `generate` calls those once for each token that it has chosen."""

    def __init__(self, follower: Follower, taps: int) -> None:
        self.follower, self.taps = follower, taps
        self.thread = threading.get_ident()
        self.states: dict[int, Tensor] = {}

    def is_ours(self) -> bool:
        """Another thread may be running the same network."""
        return threading.get_ident() == self.thread

    def keep(self, index: int, states: Tensor) -> Tensor:
        # A copy, as the model may go on to work in place. Some blocks flatten rows and tokens.
        self.states[index] = (states[:, -1:] if states.ndim == 3 else states).clone()
        return states

    def __call__(self, ids: Tensor, scores: Any, **_: Any) -> Tensor:
        if len(self.states) < self.taps:
            raise InputError(
                "The model ran without its hooks, as a compiled one does, so it cannot be watched. "
                "Pass disable_compile=True to `generate`."
            )
        kept = (self.states.pop(index) for index in range(self.taps))
        states = [found.reshape(len(ids), -1, found.shape[-1])[:, -1] for found in kept]
        return self.follower.step(ids[:, -1].clone(), states).to(ids.device)
