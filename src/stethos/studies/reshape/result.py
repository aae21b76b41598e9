"""The result of `reshape`."""

from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import PrivateAttr

from stethos.errors import InputError
from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.reshape.figures import reshape_blocks
from stethos.workflows.maps import Cells

WEIGHTS_FILE = "model.safetensors"
Truth = Literal["labels", "next token", "original"]  # what accuracy is measured against


class Checkpoint(Record):
    """On the validation rows."""

    step: int
    weight: float  # of the map's loss, against the outputs'
    accuracy: float
    distance: float


class Accuracy(Record):
    inputs: str  # "Clean", or how they were corrupted
    before: Estimate
    after: Estimate
    change: Estimate
    agreement: Estimate  # of the two networks' top choices


class ReshapeResult(Result):
    """Maps and accuracies are of test rows, which neither trained nor chose the network."""

    study: Literal["reshape"] = "reshape"
    name: str
    kernel: Literal["linear", "rbf"]
    truth: Truth
    rows: dict[str, int]  # train, validation and test
    layers: list[int]
    target: Cells  # none where a cell is free
    before: Cells
    after: Cells
    distance_before: float  # from the target, as the mean over the cells that it sets
    distance_after: float
    correlation: float | None  # of those cells with the target, unless that is flat
    accuracy: list[Accuracy]  # clean inputs first
    history: list[Checkpoint]
    step: int  # the checkpoint that was kept

    _model: Any = PrivateAttr(None)

    @property
    def model(self) -> Any:
        """The reshaped copy: a `stethos.Model`, or a torch.nn.Module like the one given."""
        if self._model is None:
            raise InputError(f"A loaded result has no model. Its weights are in {WEIGHTS_FILE}.")
        return self._model

    def title(self) -> str:
        return f"Reshaping the CKA map of {self.name}"

    def blocks(self) -> Iterator[Block]:
        return reshape_blocks(self)

    def records(self) -> list[Accuracy]:
        return self.accuracy

    def attachments(self) -> dict[str, bytes]:
        """The copy's files, so that the folder of a language model's result loads as a model."""
        if (model := self._model) is None:
            return {}
        from safetensors.torch import save_model

        with TemporaryDirectory() as folder, redirect_stderr(StringIO()):  # hides a progress bar
            if hasattr(model, "tokenizer"):
                model.borrowed.save_pretrained(folder)
                model.tokenizer.save_pretrained(folder)
            else:
                save_model(model, f"{folder}/{WEIGHTS_FILE}")
            return {f.name: f.read_bytes() for f in Path(folder).iterdir() if f.is_file()}
