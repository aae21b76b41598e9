"""Are these two models alike, and can that number be trusted?"""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.options import ReadOptions
from stethos.workflows.study import study

if TYPE_CHECKING:
    from stethos.studies.compare.result import CompareResult


@study
def compare(
    model: Any,
    other: Any,
    data: Any = None,
    *,
    tokens: Literal["last", "all"] | None = None,
    measure: list[Any] | None = None,
    label: str | None = None,
    group: str | None = None,
    profile: bool = False,
    sample: int = 1000,
    permutations: int = 199,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "CompareResult":
    """Find whether two models are alike, layer by layer, and whether to believe it.

    Each map comes with its chance level. An audit looks for a few rows that decide the score, for
    measures that disagree, and for behaviour that changed although the geometry did not.

    Args:
        model: A hub name, a folder, or saved activations. In Python, also a loaded model, an array
            of [rows, layers, width] or any torch.nn.Module.
        other: The model to compare it with, in any of those forms. It may be the same one.
        data: A file of texts, or example:cities. In Python, also a table or a tensor of inputs.
            Activations need none.
        tokens: Compare each text's last token, or all of them (words, if the tokenizers differ).
        measure: Beside CKA: cka_biased, cka_rbf, cka_rbf_biased, procrustes, svcca, pwcca, rsa,
            mutual_knn or sparsity. In Python, also a function of two arrays.
        label: A column to probe for in both models, or none. By default the one called label.
        group: A column whose equal values mark rows that are not independent, or none.
        profile: Also show how each measure responds to changes of the first model's middle layer.
        sample: The most rows for the permutation test, and for measures other than linear CKA.
        permutations: How many shuffles the test makes.
        seed: For the sample, the shuffles and the folds.
    """
    from stethos.studies.compare.request import Request

    request = Request.checked(compare, locals())  # bad input is refused before torch is imported

    from stethos.studies.compare.procedure import run

    return run(request)
