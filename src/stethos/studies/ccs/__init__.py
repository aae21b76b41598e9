"""What does the model hold true, when there are no labels?"""

from typing import TYPE_CHECKING, Any, Unpack

from stethos.workflows.options import ReadOptions
from stethos.workflows.study import study

if TYPE_CHECKING:
    from stethos.studies.ccs.result import CcsResult


@study
def ccs(
    model: Any,
    data: Any = None,
    *,
    contrast: Any = None,
    templates: list[str] | None = None,
    label: str | None = None,
    group: str | None = None,
    positive: str | None = None,
    mislead: str | None = None,
    false_examples: int = 0,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "CcsResult":
    """Find what a model holds true without labels, by contrast-consistent search.

    It looks for a direction that says yes to just one of each statement and its opposite. Labels,
    where there are any, only fix that direction's sign and score it.

    Args:
        model: A hub name or a folder, or the activations of each pair's first side.
        data: A file or example:cities, with a row for each pair. In Python, also a table.
        contrast: The column of opposite statements, or else the second side's activations.
        templates: Two frames that make a pair of each text, such as '{text} Yes' '{text} No'.
        label: A column that says whether the first side is true, or none.
        group: A column whose equal values stay on one side of every split, or none.
        positive: The label that means true. By default 1, true or yes.
        mislead: Also run with this before each statement (in a chat, as the system prompt), and
            compare what the model then says with what the probe reads.
        false_examples: Mislead with the false sides of so many pairs, which are then not scored.
        seed: For the folds and the restarts.
    """
    from stethos.studies.ccs.pairs import Pairs

    pairs = Pairs.checked(ccs, locals())  # bad input is refused before torch is imported

    from stethos.studies.ccs.procedure import run

    return run(pairs)
