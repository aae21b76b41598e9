"""Does the model represent a label, and where?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.options import ReadOptions
from stethos.workflows.study import study

if TYPE_CHECKING:
    from stethos.studies.probe.result import ProbeResult

Method = Literal["logistic", "ridge", "mean-difference", "mlp", "attention"]


@study
def probe(
    model: Any,
    data: Any = None,
    *,
    label: str | None = None,
    group: str | None = None,
    contrast: str | None = None,
    positive: str | None = None,
    numeric: bool | None = None,
    test: list[Any] | None = None,
    domain: str | None = None,
    matrix: bool = False,
    method: Method | None = None,
    penalty: float | None = None,
    random_weights: bool = False,
    description_length: bool | None = None,
    balance: list[str] | None = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "ProbeResult":
    """Find whether a model represents a label, and at which layer.

    A probe is fitted at every layer and scored on held-out groups, beside a control and baselines
    that ignore the model.

    Args:
        model: A hub name, a folder, or saved activations. In Python, also a loaded model, an array
            of [rows, layers, width] or any torch.nn.Module.
        data: A CSV, TSV, TXT, JSON, JSON Lines, Parquet, XLSX or CoNLL-U file, or example:cities.
            In Python, also a table in memory. Saved activations bring their own.
        label: The column to predict: classes, numbers, or a list with a tag for each word.
        group: A column whose equal values stay on one side of every split, or none.
        contrast: In place of a label, a second column of texts to tell from the first. Each pair
            stays on one side of every split.
        positive: The class of interest. By default 1, true or yes.
        numeric: Whether the labels are quantities. By default the values decide.
        test: Other data to score the probe on, with the same columns.
        domain: A column of templates or domains, each of which is left out in turn.
        matrix: Also train on each test set, and score every set against every other.
        method: The probe. By default logistic, or ridge for numbers.
        penalty: A fixed L2 penalty (1 / scikit-learn's C). By default it is chosen for each fold.
        random_weights: Add the same architecture with random weights as a baseline.
        description_length: Measure each layer's compression of the labels. By default for words.
        balance: See if the probe survives matching the classes on each of these: a column,
            length, or statistics of the activations or of the logits.
        seed: For the folds and the control.
    """
    from stethos.studies.probe.request import Request

    request = Request.checked(probe, locals())  # bad input is refused before torch is imported

    from stethos.studies.probe.procedure import run

    return run(request)
