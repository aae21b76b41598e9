"""The paper's ablations. All but the temperature's reuse the reconstructions already drawn."""

from collections.abc import Callable, Iterator, Sequence

from stethos.studies.interrogate.evaluation import Graded
from stethos.studies.interrogate.records import Reconstruction
from stethos.studies.interrogate.result import Ablation
from stethos.studies.interrogate.signals import similarity

Drawn = Sequence[Sequence[Reconstruction]]  # for each graded answer


def ablations(graded: Graded, drawn: Drawn, fixed: Drawn | None, aggregate: str) -> list[Ablation]:
    used, found = _doubts(drawn, aggregate), []
    for name, scores in _variants(drawn, fixed, aggregate):
        auroc, change = graded.auroc(scores), graded.margin(scores, used)
        if auroc and change:
            found.append(Ablation(name=name, auroc=auroc, change=change))
    return found


def _variants(
    drawn: Drawn, fixed: Drawn | None, aggregate: str
) -> Iterator[tuple[str, list[float | None]]]:
    def only(wanted: Callable[[Reconstruction], bool]) -> list[float | None]:
        return _doubts([list(filter(wanted, made)) for made in drawn], aggregate)

    every = [one for made in drawn for one in made]
    for last in sorted({one.index for one in every}):
        yield f"K = {last + 1}", only(lambda one, last=last: one.index <= last)  # type: ignore[misc]
    other = "max" if aggregate == "mean" else "mean"
    yield f"{other} instead of {aggregate}", _doubts(drawn, other)
    if fixed is not None:
        yield "fixed temperature", _doubts(fixed, aggregate)
    models = dict.fromkeys(one.model for one in every)
    for model in models if len(models) > 1 else ():
        yield f"{model} alone", only(lambda one, model=model: one.model == model)  # type: ignore[misc]


def _doubts(drawn: Drawn, aggregate: str) -> list[float | None]:
    cosines = (similarity(made, aggregate) for made in drawn)
    return [None if cosine is None else 1 - cosine for cosine in cosines]
