"""Where a checkpoint's weights go, decided before any is read."""

import copy
from typing import Any

import torch

from stethos.errors import InputError
from stethos.methods.devices import choose_device, own_gpus
from stethos.notices import notify
from stethos.store.room import gigabytes, memory_bytes

_SHARE_FOR_WEIGHTS = 0.85  # of a GPU's free memory. The rest is for states


def placement(name: str, size: int | None, device: str | None) -> dict[str, Any]:
    """The options of `from_pretrained` for weights of so many bytes, or of an unknown size."""
    place = choose_device(device)
    if place.type == "cpu":
        _check(name, size, memory_bytes(), "Use --dtype bfloat16, a quantised checkpoint or a GPU")
        return {}
    if place.type != "cuda" or device not in (None, "auto"):
        return {"device_map": place}
    if size is not None and size <= _room(own_gpus()[0]):
        return {"device_map": place}
    rooms = {gpu: _room(gpu) for gpu in own_gpus()}
    on_gpus, on_cpu = sum(rooms.values()), int(_SHARE_FOR_WEIGHTS * memory_bytes())
    _check(name, size, on_gpus + on_cpu, "Use a quantised checkpoint, or more GPUs a process")
    if size and size > on_gpus:
        notify(f"{gigabytes(size - on_gpus)} of {name} do not fit on the GPUs, which slows it.")
    return {"device_map": "auto", "max_memory": {**rooms, "cpu": on_cpu}}


def weight_bytes(kind: Any, config: Any, dtype: torch.dtype | str) -> int | None:
    """From the architecture alone. Unknown for quantised weights, and for a model's own code."""
    if getattr(config, "quantization_config", None) or not hasattr(kind, "_from_config"):
        return None
    with torch.device("meta"):
        network = kind._from_config(copy.deepcopy(config))
    stored = dtype if isinstance(dtype, torch.dtype) else config.dtype or torch.float32
    return sum(weight.numel() for weight in network.parameters()) * stored.itemsize


def _room(gpu: int) -> int:
    return int(_SHARE_FOR_WEIGHTS * torch.cuda.mem_get_info(gpu)[0])


def _check(name: str, size: int | None, room: int, remedy: str) -> None:
    if size and size > room:
        raise InputError(
            f"The weights of {name} take {gigabytes(size)}, and there is room for "
            f"{gigabytes(room)}. {remedy}."
        )
