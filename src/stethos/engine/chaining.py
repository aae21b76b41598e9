"""Fitting an edit at each layer in turn, on states that the earlier edits have already changed."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.engine.batches import Plan, padded_plan, tree_plan
from stethos.engine.edits import Change, Edit, Places, applied
from stethos.engine.kernels import fast_kernels
from stethos.engine.model import Model
from stethos.engine.planning import token_budget
from stethos.engine.resuming import can_resume, resumed
from stethos.engine.stack import Stack
from stethos.engine.sweeps import editable, padded_budget, takes_tree
from stethos.engine.taps import evaluating
from stethos.engine.tree import PrefixTree


def chain(
    model: Model,
    sequences: Ragged,
    marks: Integers,
    reads: Integers,
    layers: Sequence[int],
    fit: Callable[[Tensor], Change],
    site: str = "block",
) -> list[Edit]:
    """`fit` gets the states of the reads at each layer, and gives what to do at the marked tokens.

    One layer's states are held between steps, so the whole chain costs about one forward pass.
    """
    stack = editable(Stack.of(model))
    places, resumes = Places(stack), can_resume(stack)
    edits: list[Edit] = []
    held: dict[int, Tensor] = {}  # by batch
    start = 0
    with evaluating(stack.network), fast_kernels(stack.holder, len(marks)):
        for layer in layers:
            place, plan = places.at(layer, site), _plan(stack, sequences, marks)
            changed, wanted = np.unique(plan.nodes.items[marks > 0]), plan.nodes.items[reads]
            order = np.argsort(wanted, kind="stable")
            wanted, pieces = wanted[order], []
            for batch in plan.batches:
                bounds = [batch.start, batch.stop]
                nodes = changed[slice(*changed.searchsorted(bounds))] - batch.start
                pending = [(edit, nodes, nodes) for edit in (edits[-1:] if start else edits)]
                found: dict[int, Tensor] = {}
                with resumed(batch, start, held.get(batch.start)), applied(batch, places, pending):
                    batch.read([places.at(place.after).tap, place.tap], found.__setitem__)
                held[batch.start] = found[0]
                pieces.append(found[1][wanted[slice(*wanted.searchsorted(bounds))] - batch.start])
            edits.append(Edit(layer, fit(torch.cat(pieces)[order.argsort()].float()), site))
            start = place.after if resumes and (site == "block" or place.after > start) else 0
    return edits


def _plan(stack: Stack, sequences: Ragged, marks: Integers) -> Plan:
    if not takes_tree(stack, sequences):
        return padded_plan(stack, sequences, padded_budget(stack, sequences))
    # A token that is marked in one text and not in another is two nodes.
    tree = PrefixTree.of(replace(sequences, items=2 * sequences.items + (marks > 0)))
    return tree_plan(stack, replace(tree, tokens=tree.tokens // 2), token_budget(stack))
