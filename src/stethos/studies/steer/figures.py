"""What a steering report shows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stethos.reports.blocks import Block, Chart, KeyFigures, Paragraph, Table, clipped
from stethos.reports.charts import Curve, curves

if TYPE_CHECKING:
    from stethos.studies.steer.result import SteerResult


def steer_blocks(result: "SteerResult") -> Iterator[Block]:
    def each(name: str) -> list[Any]:
        return [getattr(dose, name) for dose in result.doses]

    strengths, tested = each("strength"), result.strength
    yield KeyFigures(
        {
            "Effect": result.effect,
            "Control": result.control_effect,
            "At strength": f"±{tested:g}",
            "Layer": result.layer,
            "Held-out AUROC": result.separation,
        }
    )
    yield Paragraph(
        f"The response is the change in {result.response}, on {result.judged_rows:,} rows. "
        f"Strength 1 adds a vector of length {result.length:.3g}.",
        shown="both",
    )
    lines = [Curve("Steered", each("response"))]
    lines += [Curve("Shuffled labels", each("shuffled"))] * any(each("shuffled"))
    lines += [Curve("Random directions", each("random"), control=True)]
    yield Chart(
        "doses",
        "Response by strength",
        curves(strengths, lines, x_title="Strength", y_title="Response"),
        "Controls have the same length, and each is turned the way that helps it most.",
    )
    if any(each("harm")):
        lines = [Curve("Steered", each("harm")), Curve("Random", each("random_harm"), control=True)]
        yield Chart(
            "harm",
            "Cost in fluency",
            curves(
                strengths,
                lines,
                x_title="Strength",
                y_title="Rise in loss, nats a token",
                levels={"Limit": result.max_harm},
            ),
            "Measured on ordinary text. The verdict uses the largest strength within the limit.",
        )
    yield Table(
        "Each strength",
        {
            "Strength": strengths,
            "Response": each("response"),
            "Random": [found.value for found in each("random")],
            "Shuffled": [found and found.value for found in each("shuffled")],
            "Harm": [found and found.value for found in each("harm")],
        },
        "The effect is half the gap between the responses at plus and minus the marked strength. "
        "Harm is the rise in loss on ordinary text.",
        highlight=strengths.index(tested),
        shown="both",
    )
    titles = {
        "prompt": "Prompt",
        "away": f"At -{tested:g}",
        "plain": "Unedited",
        "toward": f"At +{tested:g}",
    }
    yield Table(
        "Generated text",
        {
            title: [clipped(getattr(s, key)) for s in result.samples]
            for key, title in titles.items()
        },
        "Greedy continuations. They illustrate, and are no part of the verdict.",
        shown="both",
    )
