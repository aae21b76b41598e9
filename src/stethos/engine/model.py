"""A Hugging Face model and its tokenizer, as they are."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch import nn
from transformers.models.auto import modeling_auto

from stethos.errors import InputError


class Model:
    """What `stethos.load` returns. Weights are read when they are first needed."""

    def __init__(
        self,
        name: str,
        config: Any,
        tokenizer: Any,
        weights: Callable[[], nn.Module],
        *,
        stamp: str | None = None,
        blocks: str | None = None,
    ) -> None:
        self.name = name
        self.config = config
        self.tokenizer = tokenizer
        self.blocks_name = blocks
        # Identifies the weights by their files, for as long as nobody else can change them.
        self.stamp = stamp
        self.learned: dict[str, Any] = {}  # what the engine found out by running the network
        self._weights = weights

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @property
    def network(self) -> Any:
        """The transformers (or PEFT) model, to call, train or change as you like."""
        self.stamp = None
        return self.borrowed

    @cached_property
    def borrowed(self) -> Any:
        """The network, for code that leaves it as it was."""
        return self._weights()

    @cached_property
    def causal(self) -> bool:
        """Whether this is a decoder alone, in which a token sees only what precedes it."""
        config, text = self.config, self.config.get_text_config()
        if getattr(config, "is_encoder_decoder", False):
            return False
        if getattr(text, "use_bidirectional_attention", False) is True:
            return False
        if text.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            return bool(getattr(text, "is_decoder", False) or getattr(text, "causal", False))
        decoders = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - {"xlnet"}
        known = {config.model_type, text.model_type} & decoders
        known = known or any("CausalLM" in name for name in config.architectures or ())
        generates = known or config.model_type in (
            modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        )
        return bool(generates and getattr(text, "is_causal", True))

    @property
    def start_id(self) -> int:
        """The token that goes before a decoder's plain text."""
        text = self.config.get_text_config()
        known = self.tokenizer.bos_token_id, getattr(text, "bos_token_id", None)
        for token in (*known, self.tokenizer.eos_token_id):
            if isinstance(token, int) and token < self.vocabulary:
                return token
        raise InputError(f"{self.name} has no start or end token. Use --no-start-token.")

    @property
    def vocabulary(self) -> int:
        return getattr(self.config.get_text_config(), "vocab_size", None) or len(self.tokenizer)

    def context(self, max_tokens: int | None = None) -> int:
        """The most tokens in a text. `max_tokens` stands in for the tokenizer's own limit."""
        text = self.config.get_text_config()
        positions = getattr(text, "max_position_embeddings", None) or getattr(
            text, "max_seq_len", 0
        )
        limit = max_tokens or self.tokenizer.model_max_length
        return int(min(limit, positions) if positions > 0 else limit)
