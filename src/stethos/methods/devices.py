"""Where arithmetic runs, and in which type."""

import torch

from stethos.errors import InputError
from stethos.ranks import this_rank

_DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "float64": torch.float64,
}


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the machine's accelerator, or else the CPU."""
    if name is None or name == "auto":
        if this_rank().of > 1 and torch.cuda.is_available():
            return torch.device("cuda", own_gpus()[0])
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(
            f"There is no device {str(name)!r} here. Use cpu, or leave --device out."
        ) from None


def own_gpus() -> range:
    """A machine's processes have equal shares of its GPUs."""
    rank, count = this_rank(), torch.cuda.device_count()
    share = max(1, count // rank.machine_has)
    first = rank.on_this_machine * share % count
    return range(first, first + share)


def choose_dtype(name: str | torch.dtype | None) -> torch.dtype | None:
    if name is None or name == "auto":
        return None
    if (dtype := _DTYPES.get(str(name).removeprefix("torch."))) is None:
        raise InputError(f"--dtype is one of {', '.join(_DTYPES)}, not {name!r}.")
    return dtype
