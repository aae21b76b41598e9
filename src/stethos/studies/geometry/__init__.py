"""Where does a concept settle?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.options import ReadOptions
from stethos.workflows.study import announce_columns, study

if TYPE_CHECKING:
    from stethos.studies.geometry.result import GeometryResult


@study
def geometry(
    model: Any,
    data: Any = None,
    *,
    label: str | None = None,
    pair: str | None = None,
    group: str | None = None,
    contrast: str | None = None,
    positive: str | None = None,
    rule: Literal["paper", "library"] = "paper",
    threshold: float = 0.05,
    ablate: bool = True,
    width: int | None = None,
    controls: int = 19,
    judged: int = 200,
    in_sample: bool = False,
    correct: str | None = None,
    wrong: str | None = None,
    task: Any = None,
    behaviour: Any = None,
    other: list[Any] | None = None,
    concept: str | None = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "GeometryResult":
    """Follow a concept's direction through the layers, and find where it settles.

    Every curve comes with shuffled labels and halves of the data beside it. The settled direction
    is then ablated and scored on held-out groups, against other layers and controls.

    Args:
        model: A hub name, a folder, or saved activations. In Python, also a loaded model or an
            array of [rows, layers, width].
        data: A file of texts in two classes, example:cities, or a folder with a file for each
            concept. In Python, also a table in memory. Saved activations bring their own.
        label: The column of the two classes.
        pair: The column that names each contrast pair, or none.
        group: A column whose equal values stay on one side of every split, or none.
        contrast: In place of a label, a second column of texts to tell from the first.
        positive: The class that the direction points to. By default 1, true or yes.
        rule: For the handoff. paper: the first steady layer after a zone's peak. library: the
            layer after the zone's end.
        threshold: The angular velocity under which a direction counts as steady.
        ablate: Test the handoff by ablation, which takes most of the time.
        width: How many layers an ablation spans. By default 3, or 1 near the end of the model.
        controls: How many random directions, and how many fitted to shuffled labels.
        judged: About the most rows to hold out. Otherwise two fifths are.
        in_sample: Also fit and score the ablations on the same rows, as the paper did.
        correct: For a task to measure under each ablation, the column of correct continuations.
        wrong: The column of wrong continuations.
        task: Other data that holds the task. By default, the held-out rows.
        behaviour: In Python, a task as a function(network, rows) that gives a score for each row.
        other: A further model to survey. A survey keeps each finished map, and so resumes.
        concept: A column that names each row's concept, to survey them all.
        seed: For the shuffles, the splits and the controls.
    """
    given = dict(locals())

    from stethos.studies.geometry.kept import kept
    from stethos.studies.geometry.request import Request
    from stethos.studies.geometry.survey import is_survey, survey

    if is_survey(given):
        return survey(geometry, given)
    request = Request.checked(geometry, given)  # bad input is refused before torch is imported
    announce_columns(request.columns, given | options)
    return kept(request)
