"""What an erasure's report shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Table
from stethos.reports.charts import Curve, curves

if TYPE_CHECKING:
    from stethos.studies.erase.result import EraseResult


def erase_blocks(result: "EraseResult") -> Iterator[Block]:
    best = next((row for row in result.layers if row.layer == result.best_layer), None)
    together = result.all_layers
    where = "every token" if result.positions == "all" else "the tokens read"
    yield KeyFigures(
        {
            "Without erasing": result.clean,
            "Erased": best.erased if best else None,
            "Control": best.control if best else None,
            "At layer": result.best_layer,
            "Erased at all layers": together.erased if together else None,
        }
    )
    yield Paragraph(
        f"{result.behaviour}, on {result.judged_rows:,} held-out rows. The eraser is "
        f"{result.method}, applied at {where}.",
        shown="both",
    )
    if best:
        yield from _charts(result)
    rows: list[Any] = [*result.layers, *filter(None, [together])]

    def each(name: str) -> list[Any]:
        return [getattr(row, name, None) for row in rows]

    yield Table(
        "Each layer",
        {
            "Layer": ["all" if layer is None else str(layer) for layer in each("layer")],
            "Rank": each("rank"),
            "Erased": each("erased"),
            "Control": each("control"),
            "Effect": each("effect"),
            "Harm": [harm and harm.value for harm in each("harm")],
        },
        "The effect is how much more the eraser hurts than the control. Harm is the rise in loss "
        "on ordinary text, in nats a token.",
        highlight=rows.index(best) if best else None,
        shown="both",
    )


def _charts(result: "EraseResult") -> Iterator[Block]:
    def plot(lines: dict[str, str], title: str, **levels: Any) -> Any:
        drawn = [
            Curve(name, [getattr(row, key) for row in result.layers], control=key == "control")
            for name, key in lines.items()
        ]
        layers = [row.layer for row in result.layers]
        return curves(layers, drawn, x_title="Layer", y_title=title, **levels)

    levels = {"Without erasing": result.clean}
    if result.all_layers and result.all_layers.erased:
        levels["Erased at all layers"] = result.all_layers.erased
    yield Chart(
        "layers",
        "Behaviour with the concept erased at one layer",
        plot({"Erased": "erased", "Control": "control"}, result.behaviour, levels=levels),
        "Where erasing hurts more than the control of equal rank, the model uses the concept.",
    )
    probes = {
        "Before erasing": "probe_before",
        "After, on the eraser's rows": "probe_after",
        "After, on unseen rows": "probe_unseen",
    }
    yield Chart(
        "probes",
        "What a fresh probe can still read",
        plot(
            probes,
            "Accuracy" if result.probe_chance else "R²",
            levels={"Chance": result.probe_chance},
        ),
        "Each is scored on held-out rows. A probe fitted on unseen rows finds what the eraser "
        "missed, which shrinks as the eraser is given more rows.",
    )
    if any(row.harm for row in result.layers):
        yield Chart(
            "harm",
            "Harm to ordinary text",
            plot({"Erased": "harm"}, "Rise in loss, nats a token"),
            "The eraser is applied at every token of unrelated sentences. A large rise means that "
            "it removes more than the concept.",
        )
