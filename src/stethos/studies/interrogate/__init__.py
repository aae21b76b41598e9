"""Is this answer made up?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.studies.interrogate.options import EXAMPLE, MODEL, StudyOptions
from stethos.workflows.study import study

if TYPE_CHECKING:
    from stethos.studies.interrogate.result import InterrogateResult


@study
def interrogate(
    model: Any = MODEL,
    data: Any = EXAMPLE,
    *,
    question: str | None = None,
    answer: str | None = None,
    context: str | None = None,
    gold: str | None = None,
    grader: Literal["any", "all", "overlap", "precision"] = "any",
    label: str | None = None,
    positive: str | None = None,
    group: str | None = None,
    probe: bool = True,
    ablate: bool = False,
    **options: Unpack[StudyOptions],
) -> "InterrogateResult":
    """Find which answers are likely to be made up.

    Each answer gets a risk, from whether it leads back to its question, how likely the model finds
    it, and whether other samples agree. With labels or gold answers, every signal is measured.

    Args:
        model: A hub name, a folder, or an endpoint: URL, NAME@URL or openai:NAME.
        data: A file of questions, with or without answers. In Python, also a table in memory.
        question: The column of questions.
        answer: The column of answers to score, or none. Without one, the model answers first.
        context: A column of retrieved passages, which should support the answers.
        gold: A column of right answers to grade by. A cell may list several, or join them by |.
        grader: An answer must name any gold item, or all; or its items must have 80% overlap
            with them, or 80% precision.
        label: A column that says which answers are made up.
        positive: The label of a made-up answer. By default 1, true or yes.
        group: A column whose equal values stay on one side of every split, as equal questions do.
        probe: With labels and a local model, also fit a probe to its hidden states.
        ablate: With labels, also draw reconstructions at a fixed temperature, to compare.
    """
    from stethos.studies.interrogate.request import Request

    request = Request.checked(interrogate, locals())  # bad input is refused before any model loads

    from stethos.studies.interrogate.procedure import run

    return run(request)
