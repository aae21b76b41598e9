"""Does the model use a concept?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.options import ReadOptions
from stethos.workflows.study import study

if TYPE_CHECKING:
    from stethos.studies.erase.result import EraseResult


@study
def erase(
    model: Any,
    data: Any = None,
    *,
    label: str | None = None,
    correct: str | None = None,
    wrong: str | None = None,
    group: str | None = None,
    positive: str | None = None,
    numeric: bool | None = None,
    method: Literal["leace", "inlp", "nullspace"] = "leace",
    behaviour: Any = None,
    positions: Literal["read", "all"] | None = None,
    all_layers: bool = True,
    eraser: Any = None,
    layer_of: Any = None,
    target: str | None = None,
    mask_rate: float = 0.15,
    ordinary: Any = None,
    controls: int = 3,
    judged: int = 1000,
    margin: float = 0.05,
    chance: float | None = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "EraseResult":
    """Find whether a model uses a concept, by erasing it and measuring a behaviour.

    Erasers are fitted on some groups and judged on others, layer by layer and at all layers at
    once, beside controls of equal rank.

    Args:
        model: A hub name or a folder. In Python, also a loaded model.
        data: A CSV, TSV, JSON, JSON Lines, Parquet, XLSX or CoNLL-U file, or a table in memory.
        label: The column of the concept: classes, numbers, or a list with a tag for each word.
        correct: The column of correct continuations, each with its leading space.
        wrong: The column of wrong continuations.
        group: A column whose equal values stay on one side of the split, or none.
        positive: The class of interest. By default 1, true or yes.
        numeric: Whether the labels are quantities. By default the values decide.
        method: The eraser.
        behaviour: choice, loss, masked or classifier. By default the choice between continuations,
            or else what the model's head does. In Python, also a function(network, rows) that
            gives a score for each row.
        positions: Erase at the tokens that are read, or at all. By default read for a choice.
        all_layers: Also erase at every layer at once, fitting each eraser after the earlier ones.
        eraser: A saved eraser or direction to test, in place of fitting one.
        layer_of: A saved eraser or direction, at whose layer a new eraser is fitted.
        target: For a classifier, the column of right classes. By default the label.
        mask_rate: The share of an encoder's tokens to mask. 0 scores every token, unmasked.
        ordinary: A file of ordinary text to measure harm on. By default, twelve sentences.
        controls: How many draws of each kind of control.
        judged: About the most rows to hold out. Otherwise two fifths are.
        margin: The smallest effect that counts, in the behaviour's own unit.
        chance: What a model without the behaviour would score. By default it is worked out, and
            is 0 for a function.
        seed: For the split, the masks and the controls.
    """
    from stethos.studies.erase.request import Request

    request = Request.checked(erase, locals())  # bad input is refused before torch is imported

    from stethos.studies.erase.procedure import run

    return run(request)
