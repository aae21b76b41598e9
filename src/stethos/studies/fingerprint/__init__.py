"""Is this model derived from that one?"""

from typing import TYPE_CHECKING, Any, Unpack

from stethos.workflows.options import ReadOptions
from stethos.workflows.study import settings_of, study

if TYPE_CHECKING:
    from stethos.studies.fingerprint.result import FingerprintResult


@study
def fingerprint(
    suspect: Any,
    base: Any,
    data: Any = None,
    *,
    unrelated: list[Any] | None = None,
    group: str | None = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "FingerprintResult":
    """Find whether a model is derived from another, judged against unrelated models.

    Args:
        suspect: The model in question: a hub name, a folder, or saved activations. In Python, also
            a loaded model, an array of [rows, layers, width] or any torch.nn.Module.
        base: The model that it may come from.
        data: About 200 varied texts. Activations need none.
        unrelated: A model trained independently of both, and as like them as you can find.
        group: A column whose equal values mark rows that are not independent, or none.
        seed: Recorded only: nothing here is random.
    """
    from stethos.workflows.lineup import Lineup

    settings = settings_of(locals() | options, fingerprint)
    lineup = Lineup.of([suspect, base, *(unrelated or ())], data, options, group)

    from stethos.studies.fingerprint.procedure import run

    return run(lineup, settings)
