"""Remove directions that some rows gave, and measure what is left on other rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stethos.data.ragged import Integers, Ragged, ranges, runs
from stethos.engine.edits import Edit, Variant, marked
from stethos.engine.model import Model
from stethos.engine.readouts import Head, hidden_states, predicts_tokens
from stethos.engine.sweeps import sweep
from stethos.methods.erasers.contract import Eraser
from stethos.methods.geometry import cuts
from stethos.methods.geometry.curves import separations
from stethos.methods.geometry.cuts import Cut
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.stats.measures import Array, Measure
from stethos.stats.separation import rank_p_value, ratio, separation
from stethos.studies.geometry.mapping import Mapping, shuffled_labels
from stethos.studies.geometry.request import Request
from stethos.studies.geometry.result import Ablation, Arm, Effect, Subset
from stethos.workflows import behaviour
from stethos.workflows.concept import Side, records
from stethos.workflows.reading import encoded_as

CONTROLS = ("random", "shuffled")
RELAY_MARGIN = 0.05
_VALUES_AT_ONCE = 1 << 26
_FLOOR_SHUFFLES = 100


@dataclass(frozen=True)
class Plan:
    """The ablations to run. One that serves under two names is run once."""

    rivals: dict[str, Cut]
    relay: dict[tuple[int, ...], list[Cut]]
    edits: list[list[Edit]]  # those of the arms first
    places: dict[Any, list[int]]  # in `edits`, counted from 1: each arm's draws, and each subset
    layers: list[int]  # to read: the last, and in a relay the deepest handoff

    @property
    def arms(self) -> dict[str, Cut]:
        return self.rivals | dict.fromkeys(CONTROLS, self.rivals["handoff"])

    @property
    def arm_edits(self) -> list[list[Edit]]:
        return self.edits[: max(max(self.places[name]) for name in self.arms)]


def planned(
    mapping: Mapping, width: int | None, controls: int, random: np.random.Generator, *, relay: bool
) -> Plan:
    depth, trace = mapping.layers[-1], mapping.trace
    rivals = cuts.rivals(mapping.main, mapping.zones, depth, width)
    subsets = cuts.relay(mapping.zones, depth, width) if relay else {}
    edits: list[list[Edit]] = []
    known: dict[tuple[Cut, ...], int] = {}

    def added(*parts: tuple[Array, range]) -> int:
        edits.append([edit for vector, sites in parts for edit in _removing(vector, sites)])
        return len(edits)

    def fitted(*chosen: Cut) -> list[int]:
        if chosen not in known:
            known[chosen] = added(*((trace.real.directions[0, c.probe], c.sites) for c in chosen))
        return [known[chosen]]

    places: dict[Any, list[int]] = {name: fitted(cut) for name, cut in rivals.items()}
    shuffled = trace.shuffled.directions[:controls, rivals["handoff"].probe]
    for name, vectors in zip(CONTROLS, (random.normal(size=shuffled.shape), shuffled), strict=True):
        places[name] = [added((vector, rivals["handoff"].sites)) for vector in vectors]
    places |= {subset: fitted(*chosen) for subset, chosen in subsets.items()}
    layers = [depth, mapping.zones[-1].handoff] if subsets else [depth]
    return Plan(rivals, subsets, edits, places, layers)


def _removing(vector: Array, sites: range) -> list[Edit]:
    """h - (h · u) u"""
    unit = torch.nn.functional.normalize(torch.from_numpy(vector).float(), dim=0)
    eraser = Eraser(unit[:, None], unit[None], torch.zeros_like(unit))
    return [Edit(layer, eraser) for layer in sites]


def every_token(model: Model, texts: Ragged) -> Integers:
    """Marks on all but a decoder's first token, which is an outlier."""
    return marked(texts, first=int(model.causal))


def measured(model: Model, side: Side, plan: Plan) -> tuple[Tensor, Array | None]:
    """Clean and then under each ablation: states as [.., texts, layers, width], and divergence."""
    readout = hidden_states(model, plan.layers)
    width = len(plan.layers) * readout.stack.width
    if head := Head(model) if predicts_tokens(model) else None:
        inputs = head.inputs()  # read in the same pass, beside the layers' states
        readout = replace(inputs, places=[*readout.places, *inputs.places])
    reads, found = side.reads, []
    counts = reads.stops - reads.starts
    # A mean is over many tokens, whose states are held for only so many texts at a time.
    for run in runs(counts, max(1, _VALUES_AT_ONCE // (width * (1 + len(plan.edits))))):
        texts = side.texts.take(reads.rows[run])
        marks = every_token(model, texts)
        tokens = ranges(texts.starts + reads.starts[run], counts[run])
        variants = [Variant(edits, marks) for edits in plan.edits]
        values = sweep(texts, tokens, readout, variants).flatten(2)
        if head:
            divergences = head.divergences(values[..., width:])
            values = torch.cat([values[..., :width], divergences[..., None]], dim=2)
        found += [part.mean(1) for part in values.split(counts[run].tolist(), dim=1)]
    pooled = torch.stack(found, dim=1)
    states = pooled[..., :width].unflatten(2, (len(plan.layers), -1))
    return states, pooled[..., -1].double().numpy() if head else None


def ablate(
    request: Request,
    model: Model,
    mapping: Mapping,
    side: Side,
    random: np.random.Generator,
    *,
    fitted_rows: int,
    held_out: bool,
) -> Ablation | None:
    """None where the judged rows have no separation to lose."""
    plan = planned(mapping, request["width"], request["controls"], random, relay=held_out)
    states, divergence = measured(model, side, plan)
    positive, depth = request.data.labels.values[side.rows] == 1, plan.layers[0]
    scores = [
        [separation(variant.numpy(), positive, side.groups) for variant in layer]
        for layer in states.unbind(2)
    ]
    if not all(layer[0].value for layer in scores):
        return None
    retained = [[ratio(score, layer[0]) for score in layer] for layer in scores]
    effects = {"retained": _effects(plan, retained[0], disturbs=-1)}
    if divergence is not None:
        means = [measures.mean(values, side.groups) for values in divergence]
        effects["divergence"] = _effects(plan, means, disturbs=1)
    task: dict[str, Any] = {}
    if request.task and held_out:
        effects["task"], task = _task(request, model, side, plan)
    shuffles = torch.from_numpy(shuffled_labels(request, side.rows, _FLOOR_SHUFFLES, random))
    relay = _relay(plan, retained)
    spared = [subset.cross_disruption for subset in relay if subset.cross_disruption]
    return Ablation(
        fitted_rows=fitted_rows,
        judged_rows=len(side.rows),
        settled=mapping.main.settled,
        controls=request["controls"],
        separation=scores[0][0].value,
        floor=float(separations(states[0, :, 0], shuffles.float()).median()) / scores[0][0].value,
        arms={
            name: Arm(
                probe_layer=cut.probe,
                sites=list(cut.sites),
                at_readout=depth in cut.sites,
                **{measure: found[name] for measure, found in effects.items()},
            )
            for name, cut in plan.arms.items()
        },
        relay=relay,
        # The last of them ablates every shallower handoff.
        relays=spared[-1].value > RELAY_MARGIN and spared[-1].low > 0 if spared else None,
        **task,
    )


def _effects(
    plan: Plan,
    scores: Sequence[Measure],
    *,
    disturbs: int,
    estimate: Callable[[Measure], Estimate] = lambda score: score.estimate(min(0, score.value)),
) -> dict[str, Effect]:
    """`disturbs` is 1 where a stronger ablation raises the score, and -1 where it lowers it."""
    handoff, effects = scores[plan.places["handoff"][0]], {}
    for name in plan.arms:
        draws = [scores[place] for place in plan.places[name]]
        own = measures.average(draws)
        values = disturbs * np.array([draw.value for draw in draws])
        gain = handoff - own if disturbs > 0 else own - handoff
        effects[name] = Effect(
            ablated=estimate(own),
            gain=None if name == "handoff" else gain.estimate(),
            p_value=rank_p_value(disturbs * handoff.value, values) if name in CONTROLS else None,
        )
    return effects


def _relay(plan: Plan, retained: list[list[Measure]]) -> list[Subset]:
    subsets = []
    for subset, chosen in plan.relay.items():
        (place,), (depth, deepest) = plan.places[subset], plan.layers
        handoffs = [cut.sites[0] for cut in chosen]
        lost = retained[1][0] - retained[1][place]
        subsets.append(
            Subset(
                handoffs=handoffs,
                retained=retained[0][place].estimate(0),
                at_readout=depth in handoffs,
                cross_disruption=None if deepest in handoffs else lost.estimate(most=1),
            )
        )
    return subsets


def _task(
    request: Request, model: Model, side: Side, plan: Plan
) -> tuple[dict[str, Effect], dict[str, Any]]:
    task: Any = request.task
    texts, rows, groups = side.texts, side.rows, side.groups
    if not task.own:
        texts = encoded_as(model, task.examples.prompts, request.options, "last").sequences
        rows = groups = np.arange(len(texts))
    if pair := task.continuations:
        options = pair.first, pair.second
        measure = behaviour.choice(model, task.examples.prompts, rows, texts, options, onward=True)
    else:
        table = records(task.examples.table.columns, rows)
        measure = behaviour.custom(model, task.function, table, "all")
    marks = every_token(model, texts)
    scores = measure([Variant(edits, marks) for edits in plan.arm_edits])
    means = [measures.mean(values, groups[scores.rows]) for values in scores.values]
    effects = _effects(plan, means, disturbs=-1, estimate=scores.estimate)
    return effects, {"task": scores.name, "clean_task": scores.estimate(means[0])}
