"""Loading a model by name, from a folder or from memory."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn

from stethos.engine.checkpoint import Checkpoint, locate
from stethos.engine.model import Model
from stethos.engine.placing import placement, weight_bytes
from stethos.errors import InputError, first_line
from stethos.methods.devices import choose_device, choose_dtype
from stethos.notices import is_watched, notify
from stethos.store.keys import digest


def load(
    model: str | os.PathLike[str] | nn.Module | Model,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    blocks: str | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Load a Hugging Face model or PEFT adapter, or wrap one that is already in memory.

    Args:
        model: A hub name, a folder, or a transformers or PEFT model.
        tokenizer: A tokenizer or its name. By default, the model's own.
        revision: A branch, tag or commit on the hub.
        device: Such as "cpu" or "cuda:1". By default CUDA (every GPU, if the model needs them),
            then MPS, then the CPU. A model in memory stays where it is, or else is copied.
        dtype: "float32", "bfloat16" or "float16". By default float32 on a CPU, and the
            checkpoint's own type elsewhere.
        blocks: The name of the list of blocks to read, such as "decoder.block" in T5.
        trust_remote_code: Run the code that comes with the model.
    """
    if isinstance(model, Model):
        if not (tokenizer or revision or device or dtype or blocks):
            return model
        tokenizer, blocks = tokenizer or model.tokenizer, blocks or model.blocks_name
        model = model.network
    if isinstance(model, nn.Module):
        if revision:
            raise InputError("A model in memory has no revisions. Leave `revision` out.")
        return _wrap(converted(model, device, dtype), tokenizer, blocks)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"A model is a name, a folder or a network, not {type(model).__name__}.")
    checkpoint = locate(os.fspath(model), revision)
    source = checkpoint.base or checkpoint
    place = choose_device(device)
    precision = choose_dtype(dtype) or (torch.float32 if place.type == "cpu" else "auto")
    with _reading(checkpoint.name):
        config = _pretrained(transformers.AutoConfig, source, trust_remote_code)
        if tokenizer is None:
            own = (checkpoint.folder / "tokenizer_config.json").exists()
            holder = checkpoint if own else source
            tokenizer = _pretrained(transformers.AutoTokenizer, holder, trust_remote_code)
    weights = partial(_read_weights, checkpoint, config, device, precision, trust_remote_code)
    stamp = digest([checkpoint.stamp, precision, place.type])
    tokenizer = _checked(tokenizer, checkpoint.name)
    return Model(checkpoint.name, config, tokenizer, weights, stamp=stamp, blocks=blocks)


def untrained(model: Model, seed: int) -> Model:
    """The same architecture, with the weights that training would start from."""

    def weights() -> nn.Module:
        trained = model.borrowed
        kind = type(trained.get_base_model() if hasattr(trained, "get_base_model") else trained)
        like = trained.get_input_embeddings().weight
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            network = kind._from_config(copy.deepcopy(model.config), dtype=like.dtype)
        return network.to(like.device).eval()

    name, stamp = (
        f"{model.name} with random weights",
        model.stamp and digest([model.stamp, seed, torch.__version__, transformers.__version__]),
    )
    return Model(
        name, model.config, model.tokenizer, weights, stamp=stamp, blocks=model.blocks_name
    )


def converted(network: nn.Module, device: str | None, dtype: str | torch.dtype | None) -> nn.Module:
    """The network itself, or a copy where another device or type is asked for."""
    now = next(network.parameters(), torch.empty(0))
    place = choose_device(device) if device not in (None, "auto") else now.device
    precision = choose_dtype(dtype) or now.dtype
    if (torch.empty(0, device=place).device, precision) == (now.device, now.dtype):
        return network
    return copy.deepcopy(network).to(place, precision)


def _wrap(network: Any, tokenizer: Any, blocks: str | None) -> Model:
    if not isinstance(getattr(network, "config", None), transformers.PreTrainedConfig):
        raise InputError(
            f"{type(network).__name__} is not a transformers model, so it cannot read text. "
            "Give it to a study as it is, with a tensor of inputs."
        )
    origin = network.config.name_or_path
    if tokenizer is None and not origin:
        raise InputError("This model needs its tokenizer: stethos.load(model, tokenizer=...).")
    name = f"<{origin or type(network).__name__}>"
    _refuse_virtual_tokens(network, name)
    tokenizer = _checked(origin if tokenizer is None else tokenizer, name)
    return Model(name, network.config, tokenizer, lambda: network, blocks=blocks)


def _checked(tokenizer: Any, name: str) -> Any:
    if isinstance(tokenizer, str | os.PathLike):
        with _reading(os.fspath(tokenizer)):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                tokenizer, trust_remote_code=False
            )
    # Without its files, transformers makes a tokenizer that knows the special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"{name} has no tokenizer files. Save its tokenizer in the same folder.")
    return tokenizer


def _pretrained(kind: Any, source: Checkpoint, trust_remote_code: bool, **options: Any) -> Any:
    where = source.name if source.commit else source.folder
    return kind.from_pretrained(
        where, revision=source.commit, trust_remote_code=trust_remote_code, **options
    )


def _read_weights(
    checkpoint: Checkpoint,
    config: Any,
    device: str | None,
    dtype: torch.dtype | str,
    trust_remote_code: bool,
) -> nn.Module:
    with _reading(checkpoint.name):
        kind = _architecture(config)
        network, report = _pretrained(
            kind,
            checkpoint.base or checkpoint,
            trust_remote_code,
            dtype=dtype,
            output_loading_info=True,
            **placement(checkpoint.name, weight_bytes(kind, config, dtype), device),
        )
        if missing := sorted(report["missing_keys"]):
            inside = {id(weight) for weight in network.base_model.parameters()}
            weights = dict(network.named_parameters())
            lost = [key for key in missing if id(weights.get(key)) in inside and "pool" not in key]
            if lost:
                raise InputError(
                    f"The checkpoint {checkpoint.name} lacks {len(lost)} weights, such as "
                    f"{lost[0]}, which would be random. Check that it matches its config.json."
                )
            notify(f"{checkpoint.name} lacks {missing[0]}, so its output head is untrained.")
        if checkpoint.base:
            from peft import PeftModel

            where = checkpoint.name if checkpoint.commit else checkpoint.folder
            network = PeftModel.from_pretrained(network, where, revision=checkpoint.commit)
            _refuse_virtual_tokens(network, checkpoint.name)
    return network.eval()


def _architecture(config: Any) -> Any:
    """The class that the checkpoint was saved from, so that it has the right head."""
    remote = getattr(config, "auto_map", None) or {}
    names = [name for name in ("AutoModelForCausalLM", "AutoModelForMaskedLM") if name in remote]
    known = (getattr(transformers, name, None) for name in names or config.architectures or ())
    return next(filter(None, known), transformers.AutoModel)


def _refuse_virtual_tokens(network: Any, name: str) -> None:
    if any(config.is_prompt_learning for config in getattr(network, "peft_config", {}).values()):
        raise InputError(
            f"The adapter {name} adds virtual tokens, which have no place in the text. "
            "Adapters that change weights, such as LoRA, can be read."
        )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Quiet transformers' own chatter, and turn its failures into one line."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    quiet = {"delay": 2, "leave": False, "disable": not is_watched()}
    hook = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | quiet))
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            cause = "it needs its own code. If you trust it, add --trust-remote-code"
        raise InputError(f"{name} could not be loaded: {cause}.") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
