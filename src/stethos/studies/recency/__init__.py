"""Does the model encode when it learned something?"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from stethos.workflows.study import study
from stethos.workflows.text_options import TextOptions

if TYPE_CHECKING:
    from stethos.studies.recency.result import RecencyResult


@study
def recency(
    model: Any,
    data: Any = None,
    *,
    stages: int | None = None,
    entities: int | None = None,
    style: Literal["brief", "synthetic", "natural"] | None = None,
    level: Literal["entity", "sample"] = "entity",
    preset: Literal["cpu", "gpu", "paper"] | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    lora: int | None = None,
    mixed_control: bool | None = None,
    repeat: int | None = None,
    longer: int | None = None,
    mix: int | None = None,
    self_report: bool = False,
    save_model: Path | None = None,
    stage: str | None = None,
    order: list[str] | None = None,
    group: str | None = None,
    test: Any = None,
    base: Any = None,
    place: Any = None,
    layers: list[int] | None = None,
    seed: int = 0,
    **options: Unpack[TextOptions],
) -> "RecencyResult":
    """Find whether a model encodes the order in which it learned things.

    A copy of the model is fine-tuned in stages, on made-up entities or on your data. Probes then
    tell the stages apart on held-out entities, beside the untrained model and other controls.

    Args:
        model: A decoder's hub name or folder. With --base, one that is already trained, or its
            activations.
        data: Your own texts, each with its stage. By default entities are made up.
        stages: How many stages of made-up entities. By default 2.
        entities: How many made-up entities, over all stages.
        style: brief statements, the paper's synthetic questions, or natural names and phrasings.
        level: Whether stages differ in their entities, or share them and differ in their samples.
        preset: The defaults for size and training. By default cpu or gpu, by the device.
        epochs: In each stage.
        batch: Samples in a step.
        learning_rate: At the start of each stage, from which it falls to 0.
        lora: Train an adapter of this rank, and not every weight.
        mixed_control: Also train on all stages mixed from the start, which doubles the time.
        repeat: A follow-up: train this stage, counted from 1, again at the end.
        longer: A follow-up: give this stage three times the epochs.
        mix: A follow-up: afterwards, train on all stages mixed for so many epochs.
        self_report: A follow-up: teach the model to name an entity's stage, and ask about others.
        save_model: A new folder for the fine-tuned model.
        stage: The column that says when each text is, or was, trained on.
        order: The stages from first to last, where their names do not say.
        group: A column of entities, whose texts stay on one side of every split.
        test: Other texts to probe on, with the same columns. By default those trained on.
        base: The model before your training. Nothing is trained then, and this is the control.
        place: New texts to place on the axis.
        layers: Only these layers.
        seed: For the entities, the batches and the folds.
    """
    from stethos.studies.recency.request import Request

    request = Request.checked(recency, locals())

    from stethos.studies.recency.procedure import run

    return run(request)
