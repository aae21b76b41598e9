"""A concept's labelled tokens, on the groups that fit an edit and on those that judge it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from stethos.data import splits
from stethos.data.prompts import Prompts
from stethos.data.ragged import Integers, Ragged
from stethos.engine.capture import capture_states
from stethos.engine.edits import Places, marked
from stethos.engine.encoding import Encoded, Reads
from stethos.engine.fingerprint import cache_key
from stethos.engine.model import Model
from stethos.engine.stack import Stack
from stethos.engine.taps import select
from stethos.methods.erasers.contract import coded
from stethos.stats.measures import Array
from stethos.store.states import States
from stethos.workflows.labelled import Labelled
from stethos.workflows.options import ReadOptions


def states_of(
    model: Model, encoded: Encoded, prompts: Prompts, options: ReadOptions, layers: list[int]
) -> States:
    key, site = cache_key(model, options["cache"]), options["site"]
    return capture_states(model, encoded, prompts.where, site=site, layers=layers, cache_key=key)[1]


def layers_at(model: Model, site: str, layers: list[int] | None) -> list[int]:
    return [tap.layer for tap in select(Places(Stack.of(model)).taps(site), layers)]


def records(columns: dict[str, list[Any]], rows: Integers) -> list[dict[str, Any]]:
    return [{name: cells[row] for name, cells in columns.items()} for row in rows]


@dataclass(frozen=True)
class Side:
    """The texts on one side of the split."""

    rows: Integers  # of the table
    texts: Ragged
    reads: Reads
    groups: Integers  # of each text

    @property
    def marks(self) -> Integers:
        return marked(self.texts, self.reads)


@dataclass(frozen=True)
class Concept:
    """Each read has an item of `data`, and is either fitted on or held out."""

    data: Labelled
    encoded: Encoded
    items: Integers
    held: Array

    @classmethod
    def of(cls, data: Labelled, encoded: Encoded, held: Array) -> Self:
        """`held` is for the items of `data`."""
        reads = encoded.reads
        items = data.locate(reads.rows, reads.words)
        known = items >= 0
        encoded = replace(encoded, reads=_taken(reads, known))
        return cls(data, encoded, items[known], held[items[known]])

    @property
    def classes(self) -> int:
        return len(self.data.labels.classes)

    def side(self, held: bool) -> Side:
        chosen = self.held == held
        reads = _taken(self.encoded.reads, chosen)
        rows, firsts, numbers = np.unique(reads.rows, return_index=True, return_inverse=True)
        groups = self.data.groups[self.items[chosen][firsts]]
        return Side(rows, self.encoded.sequences.take(rows), replace(reads, rows=numbers), groups)

    def targets(self, shuffles: int, random: np.random.Generator) -> Tensor:
        """[fitted reads, 1 + shuffles, columns]: their labels, and then shuffled ones."""
        items, places = np.unique(self.items[~self.held], return_inverse=True)
        values = self.data.labels.values[items]
        groups = splits.numbered(self.data.groups[items].tolist())
        drawn = [values, *(splits.permuted(values, groups, random) for _ in range(shuffles))]
        return coded(torch.from_numpy(np.stack(drawn, axis=1)[places]), self.classes)


def _taken(reads: Reads, chosen: Array) -> Reads:
    return Reads(reads.rows[chosen], reads.starts[chosen], reads.stops[chosen], reads.words[chosen])
