"""Where things lie: items and new texts on the axis, and the order among layers and tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.methods.axis import Axis
from stethos.methods.probes.features import Features
from stethos.notices import progress
from stethos.stats.measures import Array
from stethos.store.activations import Activations
from stethos.studies.recency.analysis import Analysis
from stethos.studies.recency.history import History
from stethos.studies.recency.request import Request
from stethos.studies.recency.result import Placed, TokenMap, View
from stethos.studies.recency.states import states_of
from stethos.workflows.options import ReadOptions
from stethos.workflows.reading import encode_prompts

MOST_TOKENS = 16
_MOST_IN_A_MAP = 4000
_MOST_IN_VIEW = 600


def view(history: History, places: Array, seed: int) -> View:
    probed = history.probed
    some = np.random.default_rng(seed).permutation(len(probed))[:_MOST_IN_VIEW]
    return View(
        items=[probed.shown[item] for item in some],
        stages=[history.names[stage] for stage in probed.stages[some]],
        along=places[:, some, 0].round(3).tolist(),
        across=places[:, some, 1].round(3).tolist(),
    )


def token_map(
    model: Any, analysis: Analysis, penalty: float, options: ReadOptions
) -> TokenMap | None:
    """First stage against last at each layer and each of the first template's last tokens."""
    if isinstance(model, Activations):
        return None
    some = np.random.default_rng(0).permutation(len(analysis.ends))[:_MOST_IN_A_MAP]
    rows, task = analysis.probed.rows.take(analysis.ends[some]), analysis.task.take(some)
    count = int(np.clip(rows.lengths.min() - 1, 1, MOST_TOKENS))
    activations = states_of(model, rows, options["layers"], options["cache"], count)
    cells = []
    with progress("Probing each token", len(activations.layers), "layer") as bar:
        for layer in activations.layers:
            states = activations.layer(layer).unflatten(0, (-1, count)).to(analysis.device)
            each = (Features(column.contiguous()) for column in states.unbind(1))
            found = (analysis.quick_accuracy(features, task, penalty) for features in each)
            cells.append([estimate.value if estimate else None for estimate in found])
            bar.update()
    ids = rows.items[(rows.starts + rows.lengths)[:, None] + np.arange(-count, 0)].T
    return TokenMap(
        tokens=[
            model.tokenizer.decode(int(column[0])) if np.ptp(column) == 0 else f"[{at - count}]"
            for at, column in enumerate(ids)
        ],
        cells=cells,
    )


def placed(
    model: Any, request: Request, history: History, states: Tensor, layer: int
) -> list[Placed]:
    """On the axis of all the probed texts, in their standard deviations about their mean."""
    if (texts := request.place) is None:
        return []
    rows = encode_prompts(model, texts, request.options).sequences
    new = states_of(model, rows, [layer], request.options["cache"]).layer(layer)
    stages, known = torch.from_numpy(history.probed.stages), states.mean(0).cpu()
    axis = Axis.of(known, stages)
    old, positions = axis.place(known)[:, 0], axis.place(new)[:, 0]
    centroids = torch.stack([old[stages == stage].mean() for stage in range(len(history.names))])
    nearest = (positions[:, None] - centroids).abs().argmin(1)
    positions = (positions - old.mean()) / old.std()
    return [
        Placed(text=texts.shown(row), position=position, nearest_stage=history.names[nearest[row]])
        for row, position in enumerate(positions.tolist())
    ]
