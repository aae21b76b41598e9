"""What `--balance` names: the user's columns, or statistics that are built in."""

import numpy as np

from stethos.data import names
from stethos.data.columns import column
from stethos.data.numbers import AmbiguousNumberError, read_numbers
from stethos.data.splits import numbered
from stethos.errors import InputError
from stethos.stats.measures import Array
from stethos.workflows.labelled import Labelled, group_names

BUILT_IN = "activations", "logits", "length"
MOST_CATEGORIES = 200


def confounds(asked: list[str], data: Labelled, method: str) -> dict[str, Array | None]:
    """A column wins over a built-in of the same name."""
    if asked and (data.labels.numeric or method == "attention"):
        raise InputError("--balance matches classes of pooled states. Leave it out.")
    columns = set(map(names.fold, data.examples.table.columns))
    found = {
        name: None if name in BUILT_IN and name not in columns else _values(data, name)
        for name in asked
    }
    if data.examples.prompts is None and found.get("length", 0) is None:
        raise InputError("--balance length needs texts. Name their column with --text.")
    return found


def _values(data: Labelled, name: str) -> Array:
    """[rows, 1] of numbers, or a column of 0 and 1 for each category."""
    name = column(data.examples.table, name, "--balance")
    cells = group_names(data.examples, name, "balance")
    try:
        numbers = read_numbers(set(cells))
    except AmbiguousNumberError as error:
        raise InputError(f"In {name!r}, {error} has two readings. Use a decimal point.") from None
    if numbers.keys() == set(cells):
        return np.array([[float(numbers[cell])] for cell in cells])
    if (count := len(set(cells))) > MOST_CATEGORIES:
        raise InputError(
            f"--balance takes numbers, or up to {MOST_CATEGORIES} categories, and {name!r} has "
            f"{count:,}."
        )
    return np.eye(count, dtype=np.float32)[numbered(cells)]
