"""The rule that turns an erasure's figures into a verdict."""

from stethos.reports.result import Verdict
from stethos.stats.estimate import Estimate
from stethos.studies.erase.result import ErasedLayer, Erasure
from stethos.workflows.behaviour import Scores

_CLEAR_OF_CHANCE = 0.25  # a rate whose interval reaches this far above chance may yet be real


def verdict(
    scores: Scores,
    clean: Estimate,
    layers: list[ErasedLayer],
    together: Erasure | None,
    *,
    margin: float,
    probe_chance: float,
    model: str,
    label: str,
) -> Verdict:
    if not (clean.high < scores.chance if scores.kind == "loss" else clean.low > scores.chance):
        unsure = scores.kind == "rate" and clean.high > scores.chance + _CLEAR_OF_CHANCE
        figures = f"it scores {clean} where chance is {scores.chance:.2f}"
        if unsure:
            return _unsure(
                f"There are too few rows to show that {model} has the behaviour: {figures}."
            )
        text = f"{model} does not show the behaviour to begin with: {figures}."
        return Verdict(code="no_behaviour", text=text)
    trials: dict[str, Erasure] = {f"layer {row.layer}": row for row in layers}
    trials["all layers"] = together or Erasure()
    effects = {place: row.effect for place, row in trials.items() if row.effect}
    if used := [place for place in effects if trials[place].used]:
        place = max(used, key=lambda place: (place != "all layers", effects[place].value))
        row = trials[place]
        return Verdict(
            code="used",
            text=f"{model} uses “{label}”: erasing it at {place} takes the behaviour from "
            f"{clean.value:.2f} to {row.erased}, where the control leaves {row.control}.",
        )
    if not (decodable := [row for row in layers if row.decodable]):
        return _unsure(
            f"No probe is shown to read “{label}” on held-out rows, so erasing it proves nothing. "
            "It may be absent, or need more rows."
        )
    if left := [row.layer for row in decodable if _survives(row, probe_chance)]:
        return _unsure(
            f"A fresh probe still reads “{label}” after erasing at layer {left[0]}, so the model "
            "may too. Use --method leace."
        )
    place = max(effects, key=lambda place: effects[place].high)
    if effects[place].high >= margin:
        return _unsure(
            f"Erasing “{label}” at {place} costs {effects[place]} beyond the control, which "
            f"neither shows nor rules out an effect of {margin:g}. Add rows."
        )
    return Verdict(
        code="not_used",
        text=f"{model} holds “{label}” but this behaviour does not use it in linear form: wherever "
        f"it is erased, the cost beyond the control is under {margin:g}.",
    )


def _survives(row: ErasedLayer, chance: float) -> bool:
    """Whether a fresh probe keeps over half of the first one's lead on chance."""
    before, after = row.probe_before, row.probe_after
    return bool(before and after and after.low - chance > max(0, before.value - chance) / 2)


def _unsure(text: str) -> Verdict:
    return Verdict(code="inconclusive", text=text)
