"""What a survey's report shows."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from stethos.reports.blocks import Block, Chart, Paragraph, Plot, Table, written_p
from stethos.reports.charts import heat_map
from stethos.studies.geometry.figures import ARMS

if TYPE_CHECKING:
    from stethos.studies.geometry.result import Cell, Contest, Survey

_MEASURES = {"retained": "separation", "divergence": "the output", "task": "the task"}


def survey_blocks(result: "Survey") -> Iterator[Block]:
    whole = [contest for contest in result.contests if contest.attention is None]
    for scored in ("held-out", "in-sample"):
        for measure, name in _MEASURES.items():
            yield _contests(
                f"The handoff's ablation against others: {name}, {scored}",
                [c for c in whole if (c.scored, c.measure) == (scored, measure)],
                "Against",
                lambda c: ARMS[c.rival] + "*" * (c.rival == "last" and c.measure == "retained"),
                first=(scored, measure) == ("held-out", "retained"),
            )
    yield _contests(
        "Handoff against peak, by attention",
        [c for c in result.contests if c.attention and c.measure == "retained"],
        "Models",
        lambda contest: f"{contest.attention}, {contest.scored}",
    )
    concepts = sorted(result.concepts, key=lambda concept: concept.handoff_depth)
    yield Table(
        "Depth by concept",
        {
            "Concept": [c.concept for c in concepts],
            "Found in": [c.models for c in concepts],
            "Settles in": [c.settled for c in concepts],
            "Peak": [c.peak_depth for c in concepts],
            "Handoff": [c.handoff_depth for c in concepts],
            "Range": [f"{c.shallowest:.2f}–{c.deepest:.2f}" for c in concepts],
            "Entry-exit": [c.entry_exit_cosine for c in concepts],
        },
        "Means over the models in which the concept was found, as shares of each one's depth. "
        "Where it does not settle, the steadiest layer stands in.",
        shown="both",
    )
    yield from _charts(result.cells)
    cells = result.cells
    yield Table(
        "Each map",
        {
            "Model": [cell.model for cell in cells],
            "Concept": [cell.concept for cell in cells],
            "Verdict": [cell.verdict.replace("_", " ") for cell in cells],
            "Peak": [cell.peak for cell in cells],
            "Handoff": [cell.handoff for cell in cells],
            "Entry-exit": [cell.entry_exit_cosine for cell in cells],
            "Shuffled": [cell.entry_exit_cosine_null for cell in cells],
            "Confound": [", ".join(cell.confounds) or None for cell in cells],
        },
        "For one map's own report and direction, run it alone.",
    )
    if confounded := dict.fromkeys(cell.concept for cell in cells if cell.confounds):
        yield Paragraph(
            f"Classes that differ in their last token or length: {', '.join(confounded)}. "
            "Those maps may be of that, and not of the concept.",
            shown="both",
        )


def _contests(
    title: str,
    contests: Sequence["Contest"],
    heading: str,
    name: Callable[["Contest"], str],
    first: bool = False,
) -> Table:
    reading = (
        "The handoff wins where its ablation disturbs more. Ties are left out, and so are handoffs "
        "at the last layer. Wilcoxon's test is of each model's mean gain. * Ablated where "
        "separation is read, which is no evidence."
    )
    return Table(
        title,
        {
            heading: list(map(name, contests)),
            "Wins": [f"{c.wins} of {c.cells}" for c in contests],
            "Win rate": [c.wins / c.cells for c in contests],
            "Mean gain": [c.gain for c in contests],
            "Wilcoxon p": [written_p(c.p_value) for c in contests],
        },
        reading if first else "",
        shown="both" if first else "page",
        folded=not first,
    )


def _charts(cells: Sequence["Cell"]) -> Iterator[Block]:
    models, concepts = (
        list(dict.fromkeys(getattr(c, k) for c in cells)) for k in ("model", "concept")
    )

    def plot(values: dict[tuple[str, str], Any], title: str, **style: Any) -> Plot:
        return heat_map(
            [[values.get((model, concept)) for concept in concepts] for model in models],
            rows=models,
            columns=concepts,
            row_title="Model",
            column_title="Concept",
            value_title=title,
            **style,
        )

    found = [cell for cell in cells if cell.verdict in ("settles", "unsettled")]
    if found:
        yield Chart(
            "handoffs",
            "Handoff depth",
            plot({(c.model, c.concept): c.handoff / c.depth for c in found}, "Share of depth"),
            "A cross marks a concept that was not found.",
        )
    gains = {
        (cell.model, cell.concept): gain
        for cell in found
        if cell.ablation
        and not cell.ablation.arms["handoff"].at_readout
        and (gain := cell.ablation.arms["peak"].retained.gain)
    }
    if gains:
        reach = max(0.05, *(abs(gain.value) for gain in gains.values()))
        yield Chart(
            "gains",
            "Handoff against peak, on held-out groups",
            plot(gains, "Handoff's gain", diverging=(-reach, reach)),
            "How much more of the separation the handoff's ablation removes. A cross marks a cell "
            "that is no evidence.",
        )
