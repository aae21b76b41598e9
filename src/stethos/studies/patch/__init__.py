"""Where does the model carry the difference between two prompts?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.study import study
from stethos.workflows.text_options import TextOptions

if TYPE_CHECKING:
    from stethos.studies.patch.result import PatchResult


@study
def patch(
    model: Any,
    data: Any = None,
    *,
    corrupt: str | None = None,
    correct: str | None = None,
    wrong: str | None = None,
    group: str | None = None,
    by: Literal["token", "part"] | None = None,
    layers: list[int] | None = None,
    site: str = "block",
    controls: int = 2,
    seed: int = 0,
    **options: Unpack[TextOptions],
) -> "PatchResult":
    """Map, by layer and position, where a model carries the difference between paired prompts.

    The corrupt prompt is run with the clean prompt's state put in at one place, and the map shows
    how much of the clean behaviour comes back.

    Args:
        model: A hub name or a folder. In Python, also a loaded model.
        data: A CSV, TSV, JSON, JSON Lines, Parquet or XLSX file, or a table in memory.
        corrupt: The column of corrupt prompts. The clean ones are in --text.
        correct: The column of continuations that fit the clean prompt, with their leading space.
        wrong: The column of continuations that do not.
        group: A column whose equal values count as one piece of evidence, or none.
        by: A position for each token, or for each part: the changed tokens, the next, further ones
            and the last. By default token where all prompts have one length.
        layers: Only these layers. 0 is the first block's input, -1 the last.
        site: block, attention, mlp, heads, or a module's name.
        controls: How many random steps to set beside each position's best layer.
        seed: For the controls.
    """
    from stethos.studies.patch.request import Request

    request = Request.checked(patch, locals())  # bad input is refused before torch is imported

    from stethos.studies.patch.procedure import run

    return run(request)
