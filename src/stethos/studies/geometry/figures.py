"""What a map's report shows."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Plot, Table, written_p
from stethos.reports.charts import Curve, curves, heat_map, intervals, route

if TYPE_CHECKING:
    from stethos.studies.geometry.result import Ablation, ConceptMap

ARMS = {
    "handoff": "Handoff",
    "other_width": "Handoff, other width",
    "peak": "Peak",
    "late": "Fixed late layer",
    "last": "Last layer",
    "depth": "Depth-matched layer",
    "shuffled": "Shuffled labels",
    "random": "Random directions",
}
_CONTROLS = ("depth", "shuffled", "random")


def map_blocks(result: "ConceptMap") -> Iterator[Block]:
    zone, found = result.zone, result.verdict.code in ("settles", "unsettled")
    at = {layer.layer: layer for layer in result.layers}
    handoff = "Handoff layer" if zone.settled else "Steadiest layer"
    main = {
        "Peak layer": zone.peak,
        handoff: zone.handoff,
        "Split-half stability there": at[zone.handoff].stability,
        "Entry-exit cosine": zone.entry_exit_cosine,
    }
    yield KeyFigures(
        (main if found else {}) | {"p against shuffled labels": f"{result.p_value:.2g}"}
    )
    if result.ablation:
        yield Paragraph(_advice(result.ablation), shown="both")
    yield from _curves(result)
    yield _zones(result)
    yield from _rotation(result)
    if result.ablation:
        yield from _ablation_charts(result.ablation)
        yield _arms(result.ablation, "Ablations, on held-out groups")
        yield _relay(result.ablation)
    if result.in_sample:
        yield _arms(result.in_sample, "Ablations, fitted and scored on the same rows")
    yield Table(
        "Surface cues",
        {"Cue": [c.name for c in result.cues], "Held-out AUROC": [c.auroc for c in result.cues]},
        "How well each tells the classes apart without the model. Chance is 0.5.",
    )
    columns = {
        "Layer": "layer",
        "Separation": "separation",
        "Shuffled": "separation_null",
        "Coherence": "coherence",
        "Angular velocity": "angular_velocity",
        "Stability": "stability",
    }
    cells: Any = {
        name: [getattr(row, key) for row in result.layers] for name, key in columns.items()
    }
    yield Table("Each layer", cells, highlight=list(at).index(zone.handoff), folded=True)


def _advice(ablation: "Ablation") -> str:
    handoff, peak, shuffled = (ablation.arms[name] for name in ("handoff", "peak", "shuffled"))
    if handoff.at_readout:
        return (
            "The handoff is the last layer, where separation is read, so the separation that its "
            "ablation removes is no evidence. Go by its effect on the output."
        )
    gain: Any = peak.retained.gain
    if gain.low > 0:
        depth: Any = ablation.arms.get("depth")
        special = depth and depth.retained.gain.low > 0
        advice = "The handoff beats the peak here" + (
            ", and a layer of like depth too."
            if special
            else ", but not clearly a layer of like depth, so it may only be later."
        )
    elif gain.high < 0:
        advice = "The peak beats the handoff here, so prefer peak-direction.safetensors."
    else:
        advice = (
            "These data do not tell the handoff from the peak. To remove the concept, keep the "
            "handoff, which is seldom the worse of the two."
        )
    kept = [f"{arm.retained.ablated.value:.0%}" for arm in (handoff, peak, shuffled)]
    return (
        f"On {ablation.judged_rows:,} held-out rows, ablating at the handoff retains {kept[0]} of "
        f"the last layer's separation, against {kept[1]} at the peak and {kept[2]} for directions "
        f"from shuffled labels. {advice}"
    )


def _curves(result: "ConceptMap") -> Iterator[Block]:
    rows = [row for row in result.layers if row.layer >= result.zones[0].start]
    marks = {f"{z.handoff}" if z.settled else f"({z.handoff})": z.handoff for z in result.zones}
    spans = [(zone.start, zone.end) for zone in result.zones]

    def plot(title: str, lines: dict[str, str], levels: dict[str, float] | None = None) -> Plot:
        drawn = [
            Curve(name, [getattr(row, key) for row in rows], control=key.endswith("_null"))
            for name, key in lines.items()
        ]
        layers = [row.layer for row in rows]
        return curves(
            layers, drawn, x_title="Layer", y_title=title, levels=levels, marks=marks, spans=spans
        )

    def with_controls(key: str) -> dict[str, str]:
        return {
            "All rows": key,
            "Half of the groups": f"{key}_halves",
            "Shuffled labels": f"{key}_null",
        }

    yield Chart(
        "separation",
        "Separation, zones and handoffs",
        plot("Separation", with_controls("separation")),
        "Each shade is a zone, and each upright line a handoff: in brackets where the zone does "
        "not settle, and its steadiest layer stands in. Only what rises above shuffled labels is "
        "the concept.",
    )
    levels = {"Steady below": result.threshold}
    yield Chart(
        "velocity",
        "Angular velocity",
        plot("1 − |cosine| with the layer before", with_controls("angular_velocity"), levels),
        "Shuffled labels turn too. If half of the groups turn faster than all, part of the turning "
        "is sampling noise.",
    )
    lines = {
        "Split-half stability": "stability",
        "Coherence on halves": "coherence_halves",
        "Coherence": "coherence",
    }
    yield Chart(
        "stability",
        "Stability and coherence",
        plot("Cosine, or share of variance", lines),
        "Stability is the cosine between the directions from two halves of the groups, and is near "
        "0 for noise. Coherence is the first component's share of variance, whatever the labels.",
    )


def _zones(result: "ConceptMap") -> Table:
    zones = result.zones
    return Table(
        "Zones",
        {
            "Layers": [_span([zone.start, zone.end]) for zone in zones],
            "Peak": [zone.peak for zone in zones],
            "Handoff": [f"{z.handoff}{'' if z.settled else ' (stand-in)'}" for z in zones],
            "Steady since": [zone.steady_since for zone in zones],
            "Score": [zone.score for zone in zones],
            "Entry-exit": [zone.entry_exit_cosine for zone in zones],
            "Shuffled": [zone.entry_exit_cosine_null for zone in zones],
            "p": [written_p(zone.p_value) for zone in zones],
        },
        "A low cosine between a zone's entry and exit means little if shuffled labels share it.",
        highlight=result.main_zone,
        shown="both",
    )


def _rotation(result: "ConceptMap") -> Iterator[Block]:
    names, zone = [str(row.layer) for row in result.layers], result.zone
    yield Chart(
        "cosines",
        "The direction at each layer against every other",
        heat_map(
            result.cosines,
            rows=names,
            columns=names,
            row_title="Layer",
            column_title="Layer",
            value_title="Cosine",
            diverging=(-1, 1),
        ),
        "A settled direction makes a dark square on the diagonal.",
    )
    named = {zone.peak: "peak", zone.handoff: "handoff" if zone.settled else "stand-in"}
    yield Chart(
        "path",
        "The direction's path",
        route(result.path, named=named),
        f"Unit directions in the plane that holds {result.path_share:.0%} of their variance. "
        "Where the direction settles, the points bunch.",
    )


def _ablation_charts(ablation: "Ablation") -> Iterator[Block]:
    arms = {name: ablation.arms[name] for name in ARMS if name in ablation.arms}
    labels = {name: f"{ARMS[name]} ({_span(arm.sites)})" for name, arm in arms.items()}
    muted = [labels[name] for name in _CONTROLS if name in arms]

    def plot(measure: str, title: str, levels: dict[str, float]) -> Plot:
        rows = {labels[name]: getattr(arm, measure).ablated for name, arm in arms.items()}
        return intervals(rows, title=title, muted=muted, levels=levels)

    yield Chart(
        "ablations",
        "Separation left after each ablation",
        plot(
            "retained",
            "Share retained at the last layer",
            {"none lost": 1, "noise": ablation.floor},
        ),
        f"Directions and layers (in brackets) come from {ablation.fitted_rows:,} rows, and are "
        f"scored on {ablation.judged_rows:,} others. An ablation that reaches the last layer acts "
        "where the score is read, and is no evidence.",
    )
    if arms["handoff"].divergence:
        yield Chart(
            "divergence",
            "What each ablation does to the output",
            plot("divergence", "KL divergence of the predicted token, in nats", {}),
            "Removing any direction that the states vary in moves the output. Only what exceeds "
            "shuffled labels is the concept's.",
        )
    if ablation.task and ablation.clean_task:
        yield Chart(
            "task",
            "The task under each ablation",
            plot("task", ablation.task, {"no ablation": ablation.clean_task.value}),
            "A drop beyond the controls shows that the task uses the direction.",
        )


def _arms(ablation: "Ablation", title: str) -> Table:
    names = [name for name in ARMS if name in ablation.arms]
    arms = [ablation.arms[name] for name in names]

    def p_value(name: str, effect: Any) -> str:
        return f"{name} {written_p(effect.p_value)}" if effect else ""

    control = ablation.arms["shuffled"]
    tests = map(
        p_value,
        ("separation", "divergence", "task"),
        (control.retained, control.divergence, control.task),
    )
    return Table(
        title,
        {
            "Direction": [ARMS[name] for name in names],
            "Layers": [_span(arm.sites) + "*" * arm.at_readout for arm in arms],
            "Retained": [arm.retained.ablated for arm in arms],
            "Handoff's gain": [arm.retained.gain for arm in arms],
            "KL": [
                f"{arm.divergence.ablated.value:.2g}" if arm.divergence else None for arm in arms
            ],
            "Task": [arm.task.ablated.value if arm.task else None for arm in arms],
        },
        "The gain is how much more separation the handoff's ablation removes. * Reaches the layer "
        f"that is read. p against {ablation.controls} directions from shuffled labels: "
        f"{', '.join(filter(None, tests))}.",
        highlight=0,
        shown="both",
    )


def _relay(ablation: "Ablation") -> Table:
    subsets, depends = ablation.relay, "depends" if ablation.relays else "is not shown to depend"
    return Table(
        "Relay between zones",
        {
            "Handoffs ablated": [
                " + ".join(map(str, s.handoffs)) + "*" * s.at_readout for s in subsets
            ],
            "Retained": [subset.retained for subset in subsets],
            "Cross-disruption": [subset.cross_disruption for subset in subsets],
        },
        "Cross-disruption is the share of separation lost at the deepest handoff when only "
        f"shallower ones are ablated. The deepest {depends} on them.",
    )


def _span(layers: Sequence[int]) -> str:
    return str(layers[0]) if layers[0] == layers[-1] else f"{layers[0]}–{layers[-1]}"
