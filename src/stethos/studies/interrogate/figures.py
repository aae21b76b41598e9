"""What the report of `interrogate` shows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from stethos.data.wording import counted
from stethos.reports.blocks import Block, Cell, Chart, KeyFigures, Table
from stethos.reports.charts import Curve, curves
from stethos.studies.interrogate.records import Answer
from stethos.studies.interrogate.sheet import SHEET

if TYPE_CHECKING:
    from stethos.studies.interrogate.result import InterrogateResult

_IN_TERMINAL, _OPEN, _ON_PAGE = 5, 25, 1000  # answers
_MEANINGS = {
    "combined": "the default risk, which sees no labels",
    "calibrated": "all the signals, fitted to labels",
    "interrogate": "reconstructed questions differ (InterrogateLLM)",
    "backward_likelihood": "the answer does not make the question likely",
    "cosine": "question and answer are far apart",
    "logprob": "the model finds the answer unlikely",
    "token_logprob": "the same for each token, in its least likely part",
    "agreement": "other samples use other words",
    "semantic_entropy": "samples differ in meaning",
    "selfcheck_prompt": "a judge says that samples disagree",
    "selfcheck_nli": "samples contradict the answer",
    "support": "the context does not support it",
    "probe": "hidden states, fitted to labels",
    "length": "baseline: the answer is long",
}


def interrogate_blocks(result: "InterrogateResult") -> Iterator[Block]:
    yield KeyFigures(
        {
            "Answers": len(result.answers),
            "Flagged": result.flagged,
            "Failed": result.failed or None,
            "Made up": result.hallucination_rate,
            "AUROC of the default risk": result.auroc.get("combined"),
            "Balanced accuracy of the flags": result.flag_accuracy,
        }
    )
    if result.auroc:  # the verdict's evidence, which the long list would bury
        yield from _evaluation(result)
    yield from _answers(result)
    troubled = [answer for answer in result.answers if answer.error][:_ON_PAGE]
    yield Table(
        "Failures",
        {
            "Question": [answer.question for answer in troubled],
            "Risk": [answer.risk for answer in troubled],
            "What went wrong": [answer.error for answer in troubled],
        },
        "A risk here rests on the signals that were left.",
    )
    spent = result.usage.values()
    yield Table(
        "Spent at endpoints",
        {
            "Endpoint": list(result.usage),
            "Requests": [usage.requests for usage in spent],
            "Prompt tokens": [usage.prompt_tokens for usage in spent],
            "Completion tokens": [usage.completion_tokens for usage in spent],
        },
        shown="both",
    )


def _answers(result: "InterrogateResult") -> Iterator[Block]:
    scored = [answer for answer in result.answers if answer.risk is not None]
    ranked = sorted(scored, key=lambda answer: -(answer.risk or 0))
    yield Table("The riskiest answers", _brief(ranked[:_IN_TERMINAL]), shown="terminal")
    kind = "a probability" if result.calibrated else "a ranking, not a probability"
    reading = f"The risk is {kind}. All the answers are in {SHEET}."
    yield Table("Answers by risk", _brief(ranked[:_OPEN]), reading)
    yield Table(
        f"The evidence on {counted(len(ranked[:_ON_PAGE]), 'answer')}",
        _full(ranked[:_ON_PAGE]),
        "A true answer tends to lead back to its question, and to recur in other samples. After "
        "each reconstructed question is its cosine with the real one.",
        folded=True,
    )


def _brief(answers: list[Answer]) -> dict[str, Sequence[Cell]]:
    return {
        "Risk": [answer.risk for answer in answers],
        "Question": [answer.question for answer in answers],
        "Answer": [answer.answer for answer in answers],
        "Most doubtful": [answer.doubtful for answer in answers],
        "Made up": [answer.made_up for answer in answers],
    }


def _full(answers: list[Answer]) -> dict[str, Sequence[Cell]]:
    def reconstructed(answer: Answer) -> Iterator[str]:
        for made in answer.reconstructions:
            yield made.question + ("" if made.similarity is None else f" ({made.similarity:.2f})")

    return _brief(answers) | {
        "Reconstructed questions": [_tally(reconstructed(answer)) for answer in answers],
        "Other samples": [_tally(answer.samples) for answer in answers],
    }


def _tally(texts: Iterable[str]) -> str | None:
    counts = Counter(texts).most_common()
    return "\n".join(f"{count}× {text}" for text, count in counts) or None


def _evaluation(result: "InterrogateResult") -> Iterator[Block]:
    names = [name for name in _MEANINGS if name in result.auroc]
    reading = (
        "Balanced accuracy is at a threshold chosen on other answers. Chance is 0.50 for both."
    )
    if result.threshold_accuracy:
        reading += (
            f" At its set threshold of {result.threshold:.3f}, InterrogateLLM's balanced accuracy "
            f"is {result.threshold_accuracy}."
        )
    scores: dict[str, Sequence[Cell]] = {
        "AUROC": [result.auroc[name] for name in names],
        "Balanced accuracy": [result.balanced_accuracy.get(name) for name in names],
    }
    title, meanings = "How well each signal finds made-up answers", [_MEANINGS[n] for n in names]
    yield Table(title, {"Signal": names, **scores}, highlight=0, shown="terminal")
    yield Table(title, {"Signal": names, "Doubts when": meanings, **scores}, reading, highlight=0)
    if found := result.curves:
        lines = [Curve(name, ys, control=name == "length") for name, ys in found.caught.items()]
        plot = curves(
            found.false_alarms,
            lines,
            x_title="Right answers flagged",
            y_title="Made-up answers caught",
        )
        reading = "Each point is a threshold. A higher curve is better, and chance is the diagonal."
        yield Chart("roc", "What a threshold catches and costs", plot, reading)
    yield Table(
        "Ablations of InterrogateLLM",
        {
            "Variant": [row.name for row in result.ablations],
            "AUROC": [row.auroc for row in result.ablations],
            "Change": [row.change for row in result.ablations],
        },
        "A smaller K uses the first reconstructions of each backward model, which are the coolest.",
    )
