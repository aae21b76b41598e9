"""Captured states on disk, found row by row.

Each shard holds its rows' keys and is named by its content's hash. So there is no index to lock
or to fall out of step, runs can share a folder, and damage shows.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.notices import notify
from stethos.store import cache

Keys = NDArray[np.bytes_]  # 16 bytes for each sequence


class Piece(NamedTuple):
    """The states of some of a job's sequences, in that order."""

    sequences: Integers
    states: dict[int, Tensor]  # by layer, [reads, width]


def _checksum(tensors: dict[str, Tensor]) -> str:
    hasher = xxhash.xxh3_128()
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name}{list(tensor.shape)}".encode())
        hasher.update(tensor.numpy().data)
    return hasher.hexdigest()


class Shards:
    """The shards of one model, site and choice of layers, or of one step of a study."""

    def __init__(self, kind: str, context: str, keys: Keys, counts: Integers) -> None:
        self._folder = cache.cache_folder() / kind / context
        self._keys, self._counts = keys, counts
        self._order = np.argsort(keys)
        self._seen: set[Path] = set()
        self.writable = True

    def found(self, missing: NDArray[np.bool_]) -> Iterator[Piece]:
        order, ordered = self._order, self._keys[self._order]
        for path in sorted(set(self._folder.glob("*.safetensors")) - self._seen):
            self._seen.add(path)
            if not missing.any():
                return
            try:
                with safe_open(path, "pt") as shard:
                    held = shard.get_tensor("keys").numpy().view("S16")[:, 0]
                first, last = (np.searchsorted(ordered, held, side) for side in ("left", "right"))
                matches = Ragged(order, first, last - first)
                wanted, once = np.unique(order[matches.indices(np.arange(len(held)))], True)
                places = matches.owners[once][missing[wanted]]
                wanted = wanted[missing[wanted]]
                if not len(wanted):
                    continue
                states = self._read(path, places)
            except FileNotFoundError:  # pruned by another run
                continue
            except (OSError, SafetensorError, ValueError, RuntimeError):
                notify("A damaged file in the cache is being computed again.")
                with suppress(OSError):
                    path.unlink()
                continue
            yield Piece(wanted, states)

    def _read(self, path: Path, places: Integers) -> dict[int, Tensor]:
        tensors = load_file(path)
        if _checksum(tensors) != path.stem:
            raise ValueError(path)
        cache.mark_used(path)
        del tensors["keys"]
        counts = tensors.pop("counts").numpy()
        reads = torch.from_numpy(Ragged.split(counts, counts).indices(places))
        return {layer: tensors[str(layer)][reads] for layer in sorted(map(int, tensors))}

    def add(self, piece: Piece) -> None:
        """Keep the piece, unless the whole job would not fit in the cache."""
        width = sum(states[0].nbytes for states in piece.states.values())
        if self.writable and width * self._counts.sum() > cache.size_limit():
            self.writable = False
            notify(
                "This job is larger than STETHOS_CACHE_GB, so it is not cached and cannot resume."
            )
        if not self.writable:
            return
        keys = self._keys[piece.sequences].view(np.uint8).reshape(-1, 16)
        tensors = {
            str(layer): states.cpu().contiguous() for layer, states in piece.states.items()
        } | {
            "keys": torch.from_numpy(keys),
            "counts": torch.from_numpy(self._counts[piece.sequences]),
        }
        self._seen.add(path := self._folder / f"{_checksum(tensors)}.safetensors")
        try:
            with cache.writing(path) as partial:
                save_file(tensors, partial)
        except (OSError, SafetensorError) as error:  # costs time later, and never the result
            self.writable = False
            notify(f"The cache could not be written: {error}")


def row_keys(*parts: Sequence[bytes]) -> Keys:
    """A key for each sequence, from everything that decides its states."""
    hashes = (
        xxhash.xxh3_128_digest(b"".join(len(part).to_bytes(8) + part for part in row))
        for row in zip(*parts, strict=True)
    )
    return np.frombuffer(b"".join(hashes), dtype="S16")
