"""Does adding a concept's direction change what the model does?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.study import study
from stethos.workflows.text_options import TextOptions

if TYPE_CHECKING:
    from stethos.studies.steer.result import SteerResult


@study
def steer(
    model: Any,
    data: Any = None,
    *,
    label: str | None = None,
    toward: str | None = None,
    away: str | None = None,
    group: str | None = None,
    positive: str | None = None,
    numeric: bool | None = None,
    direction: Any = None,
    layer: int | None = None,
    layer_of: Any = None,
    strengths: list[float] | None = None,
    behaviour: Any = None,
    ordinary: Any = None,
    max_harm: float = 0.5,
    prompt: list[str] | None = None,
    samples: int = 4,
    sample_tokens: int = 20,
    controls: int = 3,
    judged: int = 100,
    margin: float = 0.05,
    pool: Literal["last", "mean"] | None = None,
    site: str = "block",
    seed: int = 0,
    **options: Unpack[TextOptions],
) -> "SteerResult":
    """Add a concept's direction at several strengths, and measure what follows.

    The direction is the gap between class means on some groups. The response is measured on others,
    beside controls of the same length and the cost in fluency.

    Args:
        model: A hub name or a folder. In Python, also a loaded model.
        data: A CSV, TSV, JSON, JSON Lines, Parquet or XLSX file, or a table in memory.
        label: The column of the concept: classes or numbers.
        toward: The continuation that the positive class should favour: a column, or one text for
            all rows. Left out, the response is how likely the model finds each class's texts.
        away: The continuation that it should not.
        group: A column whose equal values stay on one side of the split, or none.
        positive: The class to steer towards. By default 1, true or yes.
        numeric: Whether the labels are quantities. By default the values decide.
        direction: A direction that another study saved, in place of fitting one.
        layer: Where to add it. By default the middle layer.
        layer_of: A saved direction or eraser, at whose layer a new direction is fitted.
        strengths: Multiples of the direction, each tried with both signs. By default 0.5, 1 and 2.
        behaviour: In Python, a function(network, rows) that gives each row's response.
        ordinary: A file of ordinary text to measure fluency on. By default, twelve sentences.
        max_harm: The largest rise in its loss, in nats a token, at which steering still counts.
        prompt: A text to generate from. By default, some held-out texts.
        samples: How many held-out texts to generate from. 0 generates nothing.
        sample_tokens: The most tokens to generate.
        controls: How many draws of each kind of control.
        judged: About the most rows to hold out. Otherwise two fifths are.
        margin: The smallest effect that counts, in the response's own unit.
        pool: The tokens that the direction is fitted on. By default last with --toward, else mean.
        site: block, attention, mlp, heads, or a module's name.
        seed: For the split and the controls.
    """
    from stethos.studies.steer.request import Request

    request = Request.checked(steer, locals())  # bad input is refused before torch is imported

    from stethos.studies.steer.procedure import run

    return run(request)
