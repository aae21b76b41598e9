"""Can this network's CKA map be redrawn without changing what it does?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.options import ReadOptions
from stethos.workflows.study import study

if TYPE_CHECKING:
    from stethos.studies.reshape.result import ReshapeResult


@study
def reshape(
    model: Any,
    data: Any,
    *,
    target: Any = None,
    other: Any = None,
    kernel: Literal["linear", "rbf"] = "linear",
    label: str | None = None,
    group: str | None = None,
    steps: int = 1000,
    learning_rate: float | None = None,
    tolerance: float = 0.01,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "ReshapeResult":
    """Train a copy of a network toward a chosen CKA map, while it keeps its outputs.

    This shows how little such a map says about what a network does. The original is not changed.

    Args:
        model: A language model or a text classifier: a hub name or a folder. In Python, also a
            loaded model, or any torch.nn.Module that gives [rows, classes].
        data: A file of texts. In Python, also a table, or {"input": tensor, "label": classes}.
        target: high, low, first-last, heart, or a picture or matrix: an image, .npy or .csv file.
            In Python, also an array.
        other: A network, of any width or depth, whose map is the target.
        kernel: Of the CKA.
        label: A classifier's column of classes. With none, accuracy is agreement with the original.
        group: A column whose equal values stay on one side of every split, or none.
        steps: How many batches to train on.
        learning_rate: Adam's. By default 0.0001 for a model of text, and else 0.003.
        tolerance: How much accuracy may be lost: 0.01 is one point.
        seed: For the split, the batches and the corruptions.
    """
    from stethos.studies.reshape.request import Request

    request = Request.checked(reshape, locals())  # bad input is refused before torch is imported

    from stethos.studies.reshape.procedure import run

    return run(request)
