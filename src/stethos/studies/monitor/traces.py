"""A text's score, and the view that colours it token by token."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from stethos.reports.blocks import multi_line, one_line
from stethos.reports.result import Record

_ALARM = (230, 120, 20)
_STYLE = "font: 15px/1.9 system-ui, sans-serif; color: #1f2933; background: white; padding: 8px"


class Scored(Record):
    score: float  # 0 for the average negative
    probability: float  # of the positive class, at the monitor's base rate
    flagged: bool
    unfamiliar: bool  # far from the states that the monitor was fitted on


class Trace(Scored):
    """It shows itself in colour in a notebook, and with `rich.print`."""

    label: str
    threshold: float
    opening: str  # what a plain text has before the first token that is scored
    tokens: list[str]
    scores: list[float]
    alarm: int | None  # the first token above a live monitor's threshold

    def _shades(self) -> Iterator[tuple[str, float, str]]:
        """White at the average negative or lower, and full colour from the threshold up."""
        full = max(self.threshold, 1e-9)
        for token, score in zip(self.tokens, self.scores, strict=True):
            depth = 1 if score > self.threshold else 0.6 * max(score, 0) / full
            red, green, blue = (round(255 + depth * (part - 255)) for part in _ALARM)
            yield multi_line(token), score, f"#{red:02x}{green:02x}{blue:02x}"

    def _heading(self) -> str:
        outcome = "alarm" if self.flagged else "no alarm"
        return f"{one_line(self.label)}: {outcome}, {self.score:.2f} against {self.threshold:.2f}"

    def _repr_html_(self) -> str:
        spans = "".join(
            f'<span style="background: {colour}'
            f'{"; text-decoration: underline" if score > self.threshold else ""}" '
            f'title="{score:.2f}">{escape(token)}</span>'
            for token, score, colour in self._shades()
        )
        return (
            f'<div style="{_STYLE}"><small><b>{escape(self._heading())}</b></small>'
            f'<div style="white-space: pre-wrap; overflow-wrap: anywhere">'
            f"{escape(multi_line(self.opening))}{spans}</div></div>"
        )

    def __rich__(self) -> Any:
        from rich.text import Text

        parts = ((token, f"black on {colour}") for token, _, colour in self._shades())
        return Text.assemble((f"{self._heading()}\n", "bold"), multi_line(self.opening), *parts)


def page(title: str, traces: Iterable[Trace]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(one_line(title))}</title>"
        f'<body style="max-width: 880px; margin: auto"><p style="{_STYLE}">'
        f"<b>{escape(one_line(title))}</b><br>"
        "Darker tokens score higher, and those above the threshold are underlined. Point at one "
        f"for its score.</p>{''.join(trace._repr_html_() for trace in traces)}</body></html>"
    )


def pieces(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """What each token adds to the text. A character in several tokens goes to the last of them."""
    found: list[str] = []
    context = done = 0
    for stop in range(1, len(ids) + 1):
        text = tokenizer.decode(ids[context:stop])
        if text.endswith("\ufffd") and stop < min(done + 4, len(ids)):
            found.append("")
        else:
            found.append(text[len(tokenizer.decode(ids[context:done])) :])
            context, done = done, stop
    return found
