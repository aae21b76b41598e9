"""The CKA maps that a network can be trained toward. NaN marks a cell that is left free."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from stethos.errors import InputError, first_line
from stethos.stats.measures import Array

NAMED = ("high", "low", "first-last")
# Layers that are all like a third are like each other, so no network could draw 0 beside 1.
PAPER, INK = 0.1, 0.7
_HEART = """
.##.##.
#######
#######
#######
.#####.
..###..
...#...
"""


def read_target(target: Any) -> str | Array:
    """A name as it is, and anything else as a matrix."""
    if isinstance(target, str) and target in NAMED:
        return target
    if isinstance(target, str) and target == "heart":
        return np.array([[mark == "#" for mark in line] for line in _HEART.split()], dtype=float)
    try:
        matrix = _read(Path(target)) if isinstance(target, str | os.PathLike) else target
        matrix = np.array(matrix.tolist() if hasattr(matrix, "detach") else matrix, dtype=float)
    except (OSError, ValueError, TypeError, EOFError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"The target could not be read: {first_line(error)}.") from error
    if matrix.ndim != 2 or not np.isfinite(matrix).any() or np.isinf(matrix).any():
        raise InputError("A target is a matrix of numbers, with NaN for any cell to leave free.")
    return matrix


def _read(path: Path) -> Any:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on "~name")
    if not path.is_file():
        raise InputError(
            f"--target is {', '.join(NAMED)}, heart or a file, and there is no file {path}."
        )
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix in (".csv", ".tsv", ".txt"):
        return np.loadtxt(path, delimiter="," if path.suffix == ".csv" else None, ndmin=2)
    try:
        from PIL import Image
    except ImportError:
        raise InputError("Reading an image needs Pillow: pip install pillow.") from None
    with Image.open(path) as image:
        image.thumbnail((512, 512))
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return 255.0 - np.asarray(flat.convert("L"))  # dark ink is high


def is_map(matrix: Array, layers: int) -> bool:
    square = matrix.shape == (layers, layers) and np.allclose(matrix, matrix.T, equal_nan=True)
    return bool(
        square and np.nanmax(abs(matrix)) <= 1 + 1e-6 and not (matrix.diagonal() < 0.99).any()
    )


def target_map(target: str | Array, layers: int) -> Array:
    """[layers, layers]. The diagonal is always 1, and so is left free."""
    wanted = np.full((layers, layers), np.nan)
    if isinstance(target, str):
        if target == "first-last":
            wanted[0, -1] = wanted[-1, 0] = 1
        else:
            wanted[:] = target == "high"
    elif is_map(target, layers):
        wanted = target.copy()
    else:
        # A map is symmetric. Early layers against late ones make a block that need not be.
        half = layers // 2
        wanted[:half, half:] = _picture(target, half, layers - half)
        wanted[half:, :half] = wanted[:half, half:].T
    np.fill_diagonal(wanted, np.nan)
    return wanted


def _picture(matrix: Array, rows: int, columns: int) -> Array:
    def shares(cells: int, pixels: int) -> Array:
        """How much of each cell each pixel covers."""
        edges, starts = np.linspace(0, pixels, cells + 1)[:, None], np.arange(pixels)
        return (np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)).clip(0)

    filled = np.nan_to_num(matrix, nan=np.nanmin(matrix))
    small = shares(rows, len(matrix)) @ filled @ shares(columns, matrix.shape[1]).T
    if np.ptp(small) <= 1e-9 * abs(small).max():
        raise InputError(
            f"The picture is blank in the {rows} by {columns} cells that these layers give it. "
            "Use a bolder picture, or more layers."
        )
    return PAPER + (INK - PAPER) * (small - small.min()) / np.ptp(small)


def at_depths(cells: Array, layers: int) -> Array:
    """Another network's map, at the relative depths of so many layers."""
    places = np.linspace(0, len(cells) - 1, layers).round().astype(int)
    wanted = cells[np.ix_(places, places)]
    np.fill_diagonal(wanted, np.nan)
    return wanted
