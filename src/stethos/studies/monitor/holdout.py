"""Setting groups aside for the threshold, and knowing later which rows the probe has seen."""

import numpy as np
import xxhash

from stethos.data.ragged import Integers
from stethos.errors import InputError
from stethos.stats.measures import Array
from stethos.stats.thresholds import negatives_needed
from stethos.workflows.labelled import Labelled, group_names, text_keys

HELD_SHARE = 0.4
FEWEST_TO_FIT = 20  # negative groups
FEWEST_POSITIVES = 10
FEWEST_TO_JUDGE = 10  # negative groups, where no bound asks for more


def is_positive(data: Labelled) -> Array:
    return data.labels.values == len(data.labels.classes) - 1


def held_out(data: Labelled, max_fpr: float | None, seed: int) -> Array:
    """Whether each row is kept from the probe. Only labels and the seed decide, never scores."""
    positive = is_positive(data)
    with_negatives = np.unique(data.groups[~positive])
    needed = _needed(max_fpr)
    if (short := needed + FEWEST_TO_FIT - len(with_negatives)) > 0:
        raise InputError(
            f"{_purpose(max_fpr)} needs {needed:,} {_negatives(data)} that the probe was not "
            f"fitted on, and the fit needs {FEWEST_TO_FIT}. There are {len(with_negatives):,}: "
            f"add {short:,} more{', or raise --max-fpr' if max_fpr else ''}."
        )
    if (positives := len(np.unique(data.groups[positive]))) < FEWEST_POSITIVES:
        raise InputError(
            f"A monitor needs {FEWEST_POSITIVES} groups or distinct texts of the class "
            f"{data.labels.classes[-1]!r}, and there are {positives}. Add more."
        )
    random = np.random.default_rng(seed)
    others = np.setdiff1d(data.groups, with_negatives)
    count = min(round(HELD_SHARE * len(with_negatives)), len(with_negatives) - FEWEST_TO_FIT)
    chosen = [
        *random.permutation(with_negatives)[: max(needed, count)],
        *random.permutation(others)[: round(HELD_SHARE * len(others))],
    ]
    held = np.isin(data.groups, chosen)
    if not positive[held].any() or positive[held].sum() == positive.sum():
        raise InputError("Every positive fell on one side of the split. Add more positives.")
    return held


def check_enough_to_verify(data: Labelled, held: Array, max_fpr: float | None) -> None:
    needed, have = _needed(max_fpr), len(one_negative_a_group(data, held))
    if have < needed:
        raise InputError(
            f"{_purpose(max_fpr)} needs {needed:,} {_negatives(data)} that the probe was not "
            f"fitted on. There are {have:,}: add {needed - have:,} more."
        )
    if not is_positive(data)[held].any():
        raise InputError("Recall needs positives that the probe was not fitted on. Add some.")


def _needed(max_fpr: float | None) -> int:
    return negatives_needed(max_fpr) if max_fpr else FEWEST_TO_JUDGE


def _purpose(max_fpr: float | None) -> str:
    if max_fpr is None:
        return "Judging a monitor"
    return f"A false-alarm rate within {100 * max_fpr:g}% at 95% confidence"


def _negatives(data: Labelled) -> str:
    return f"groups ({data.group!r}) with negatives" if data.group else "distinct negatives"


def one_negative_a_group(data: Labelled, among: Array) -> Integers:
    """Rows of a group are not independent, so one stands for it: the same one in any row order."""
    rows = np.flatnonzero(among & ~is_positive(data))
    rows = rows[np.argsort(row_hashes(data)[rows, 0], kind="stable")]
    return rows[np.unique(data.groups[rows], return_index=True)[1]]


def row_hashes(data: Labelled) -> Integers:
    """[rows, 1 or 2]: of each row's text, and of its group's name."""
    keys = [text_keys(data.examples) or []]
    if data.group:
        keys.append([f"group {name}" for name in group_names(data.examples, data.group)])
    hashes = [[xxhash.xxh3_64_intdigest(k.encode(errors="replace")) >> 1 for k in c] for c in keys]
    return np.array(hashes, dtype=np.int64).T


def unseen(data: Labelled, seen: Integers) -> Array:
    """Whether neither a row nor any of its group was fitted on."""
    return ~np.isin(data.groups, data.groups[np.isin(row_hashes(data), seen).any(1)])
