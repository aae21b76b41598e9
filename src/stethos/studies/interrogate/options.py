"""The options of the method, which the study and an `Interrogator` share."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from stethos.workflows.options import FileOptions, ModelOptions, Option, RunOptions

EXAMPLE = "example:provinces"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L12-v2"
ENTAILER = "cross-encoder/nli-deberta-v3-xsmall"


class MethodOptions(TypedDict, total=False):
    examples: Annotated[Any, Option("Solved questions for the prompts: question and answer.")]
    shots: Annotated[int, Option("How many of the examples to show.", 3)]
    instruction: Annotated[str | None, Option("The line that opens the prompt for an answer.")]
    chat: Annotated[
        bool | None, Option("Prompt as a chat. By default endpoints do, and local models do not.")
    ]
    max_tokens: Annotated[int, Option("The most tokens in an answer.", 64)]
    backward: Annotated[
        list[Any] | None, Option("The models that reconstruct questions. By default the model.")
    ]
    embedder: Annotated[Any, Option("The model that compares questions.", EMBEDDER)]
    reconstructions: Annotated[int, Option("How many from each backward model (K).", 5)]
    temperature: Annotated[float, Option("Of the first reconstruction. It rises towards 1.", 0.6)]
    aggregate: Annotated[Literal["mean", "max"], Option("Of the reconstructions' cosines.", "mean")]
    threshold: Annotated[
        float | None, Option("The cosine below which an answer does not lead back.")
    ]
    paraphrases: Annotated[
        Any, Option("Pairs of questions, labelled 1 if they mean the same, to fit that threshold.")
    ]
    samples: Annotated[int, Option("Further answers to draw, to see whether they agree.", 5)]
    judge: Annotated[Any, Option("A model to ask whether one text supports another.")]
    entailer: Annotated[Any, Option(f"An entailment classifier, such as {ENTAILER}.")]
    calibration: Annotated[Path | None, Option("The folder of an earlier run that had labels.")]
    flag_from: Annotated[float, Option("The risk from which an answer is flagged.", 0.5)]
    concurrency: Annotated[int, Option("The most requests at once to an endpoint.", 8)]
    retries: Annotated[int, Option("The most repeats of a request that fails.", 4)]
    timeout: Annotated[float, Option("Seconds to wait for an endpoint's reply.", 120.0)]
    seed: Annotated[int, Option("For the samples and the folds.", 0)]


class InterrogatorOptions(MethodOptions, ModelOptions, total=False):
    cache: Annotated[bool, RunOptions.__annotations__["cache"].__metadata__[0]]
    device: Annotated[str | None, RunOptions.__annotations__["device"].__metadata__[0]]


class StudyOptions(InterrogatorOptions, RunOptions, FileOptions, total=False):
    pass
