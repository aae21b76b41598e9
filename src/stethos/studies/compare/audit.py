"""Whether a few rows decide the CKA map, and where other measures tell another story."""

from collections.abc import Iterator, Sequence

import numpy as np

from stethos.methods.similarity.layers import FEWEST_ROWS
from stethos.methods.similarity.measures import measure_named
from stethos.methods.similarity.shares import Shares
from stethos.reports.blocks import clipped
from stethos.stats.measures import Array
from stethos.studies.compare.result import Audit, Carrier, Disagreement, Pair, Shift
from stethos.workflows.maps import cells_of, defined
from stethos.workflows.pairing import Paired

LARGEST_SHIFT = 0.15  # of a matched pair
WIDENING, SMALLEST_FALL = 10, 0.02  # of any cell's distance from 1
LARGEST_GAP = 0.3
_CARRIERS_SHOWN = 10


def audit_rows(
    paired: Paired, cka: Array, matched: Sequence[tuple[int, int]], shares: Shares, parts: Array
) -> Audit:
    """`matched` are cells of the map, and `parts` is what each row adds to their mean."""
    first, second = paired.sides
    rows = shares.dominant([side.layers[n] for side in paired.sides for n in side.judged])
    dominant = len(rows) > 0
    if not dominant:
        rows = np.argsort(-parts)[: min(-(-len(paired) // 100), len(paired) - FEWEST_ROWS)]
    kept = np.delete(np.arange(len(paired)), rows)
    rest = {layer: layer.take(kept) for side in paired.sides for layer in side.layers.values()}
    without = measure_named("cka").map(
        *([rest[layer] for layer in side.layers.values()] for side in paired.sides)
    )
    cells = tuple(np.transpose(matched))
    left = without[cells][np.isfinite(without[cells])]
    judged = np.outer(*(np.isin(list(side.layers), side.judged) for side in paired.sides))
    shifts = cka - without
    broken = judged & (1 - without > WIDENING * (1 - cka)) & (shifts > SMALLEST_FALL)
    # A layer that only those rows vary in is undefined. If every layer is, they are all there is.
    broken[cells] |= abs(shifts[cells]) > LARGEST_SHIFT if len(left) else True
    i, j = divmod(int((np.nan_to_num(abs(shifts), nan=1) * broken).argmax()), cka.shape[1])
    worst = Shift(
        layer=list(first.layers)[i],
        other_layer=list(second.layers)[j],
        cka=np.nan_to_num(cka[i, j]),
        cka_without=defined(without[i, j]),
    )
    return Audit(
        dominant=dominant,
        set_aside=rows.tolist(),
        carried=parts[rows].sum(),
        carriers=[
            Carrier(
                index=row,
                where=paired.where(row),
                text=(text := paired.text(row)) and clipped(text),
                carries=parts[row],
            )
            for row in rows[:_CARRIERS_SHOWN].tolist()
        ],
        cka_without=left.mean() if len(left) else None,
        map_without=cells_of(without),
        fragile=worst if dominant and broken.any() else None,
    )


def disagreements(pairs: Sequence[Pair]) -> Iterator[Disagreement]:
    for name in pairs[0].scores:
        rescaled = [
            ((score - chance) / (1 - chance), pair)
            for pair in pairs
            if (score := pair.scores[name]) is not None
            and (chance := pair.chance[name]) is not None
            and chance < 0.99
        ]
        apart = [(s, pair) for s, pair in rescaled if abs(s - pair.cka.value) > LARGEST_GAP]
        if apart:
            score, pair = max(apart, key=lambda found: abs(found[0] - found[1].cka.value))
            yield Disagreement(
                measure=name,
                layer=pair.layer,
                other_layer=pair.other_layer,
                score=score,
                cka=pair.cka.value,
                pairs=len(apart),
            )
