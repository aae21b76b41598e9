"""A fitted monitor with its model: what scores texts."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import torch as safetensors
from torch import Tensor

from stethos.data.ragged import Integers, Ragged
from stethos.engine.encoding import Encoded, Reads
from stethos.engine.fingerprint import fingerprint
from stethos.engine.model import Model
from stethos.errors import InputError
from stethos.methods.detector import Detector
from stethos.stats import measures
from stethos.stats.estimate import Estimate
from stethos.studies.monitor.frame import Frame
from stethos.studies.monitor.inputs import check_form, framed, table_of
from stethos.studies.monitor.reader import Measured, Reader, choosing, identity_of, opened_like
from stethos.studies.monitor.spec import SPEC, TENSORS, Identity, Spec, folder_of
from stethos.studies.monitor.traces import Scored, Trace, pieces
from stethos.workflows.examples import Examples

FAMILIAR = 0.99  # the share of held-out rows that are within a monitor's `farthest`
_DRIFTED = 0.2


@dataclass(frozen=True)
class Tensors:
    """The content of `monitor.safetensors`."""

    detector: Detector
    seen: Integers  # hashes of the texts and groups that the probe was fitted on

    @cached_property
    def data(self) -> bytes:
        parts = vars(self.detector) | {"seen": torch.from_numpy(self.seen)}
        return safetensors.save({name: part.contiguous().clone() for name, part in parts.items()})

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @classmethod
    def read(cls, folder: Path, spec: Spec) -> Self:
        path = folder / TENSORS
        data = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(data).hexdigest() != spec.tensors:
            raise InputError(f"{path} is missing, or is not that of {SPEC}. Fit the monitor again.")
        parts = safetensors.load(data)
        detector = Detector(**{field.name: parts[field.name] for field in fields(Detector)})
        return cls(detector, parts["seen"].numpy())


def saved_for(dir: Any, model: Identity) -> tuple[Spec, Tensors]:
    """What `verify` left in the folder for this model, or else the monitor as it was fitted."""
    folder, spec = folder_of(dir), Spec.read(dir)
    if ((verified := spec.verified_folder(dir, model)) / SPEC).exists():
        folder, spec = verified, Spec.read(verified)
    return spec, Tensors.read(folder, spec)


def drift(scored: Sequence[Scored]) -> tuple[Estimate, list[str]]:
    """The share of rows that are unfamiliar, and a note if it is clearly above a fifth."""
    unfamiliar = np.array([row.unfamiliar for row in scored])
    share = measures.mean(unfamiliar, np.arange(len(scored))).proportion()
    note = (
        f"These inputs have drifted: {share.value:.0%} are far from those that the monitor was "
        f"fitted on, where {1 - FAMILIAR:.0%} would be usual. Its error rates may not hold here."
    )
    return share, [note] if len(scored) > 1 and share.low > _DRIFTED else []


class Monitor:
    """What `stethos.monitor.load` returns."""

    def __init__(self, spec: Spec, tensors: Tensors, model: Model) -> None:
        self.spec, self.tensors, self.model = spec, tensors, model
        self.reader = Reader(model, spec.reading, spec.layer)
        self._stamps = self._weight_stamps()

    @classmethod
    def load(cls, dir: Any, model: Any, options: Any) -> Self:
        known = Spec.read(dir).model
        if model is None and known.name.startswith("<"):
            raise InputError("This monitor was fitted on a model in memory. Give it as `model`.")
        model = opened_like(known, model, options)
        identity = identity_of(model, options)
        spec, tensors = saved_for(dir, identity)
        if not spec.is_for(identity):
            raise _not_its_model(spec, identity)
        return cls(spec, tensors, model)

    def __repr__(self) -> str:
        return f"<Monitor of {self.spec.lesson.label!r} at layer {self.spec.layer}>"

    def score(self, inputs: Any) -> list[Scored]:
        """Score a text, or a list of texts, chats, or rows with the columns of the prompt."""
        examples = self.examples(inputs)
        return self.scored(self.measure(self.reader.encode(examples), examples.table.where))

    def trace(self, inputs: Any) -> list[Trace]:
        """Like `score`, with a score for each token that is read."""
        return self.traces(self.examples(inputs), self.reader)

    def replay(self, prompt: Sequence[int], reply: Sequence[int]) -> Trace:
        """The trace that watching would have given, from one generation's token ids."""
        prompt, reply = list(map(int, prompt)), list(map(int, reply))
        if not (self.spec.reading.window and reply):
            raise InputError("Replaying takes a monitor fitted with --live, and a reply's tokens.")
        self.frame.check(prompt, "the prompt")
        ids = prompt + reply[:-1]
        reads = Reads(*np.array([[0], [len(prompt)], [len(ids)], [0]]))
        measured = self.measure(
            choosing(Encoded(Ragged.of([ids]), reads, [])), lambda _: "the reply"
        )
        return self.traced(self.scored(measured)[0], reply, measured.by_token.items)

    def prompts(self, inputs: Any) -> dict[str, Tensor]:
        """The arguments for `generate`: these inputs, tokenized as in fitting and padded."""
        return self.frame.padded(table_of(self.spec.reading, inputs))

    @cached_property
    def frame(self) -> Frame:
        return Frame(self.model, self.spec.reading)

    def examples(self, inputs: Any, source: str = "<inputs>") -> Examples:
        examples = framed(self.spec.reading, table_of(self.spec.reading, inputs, source))
        check_form(self.spec.reading, examples)
        return examples

    def measure(
        self, encoded: Encoded, where: Callable[[int], str], reader: Reader | None = None
    ) -> Measured:
        # A pass hooks the network itself, so two threads would read each other's states.
        with self.model.learned.setdefault("lock", threading.Lock()):
            self.check_weights()
            return (reader or self.reader).measure(self.tensors.detector, encoded, where)

    def scored(self, measured: Measured) -> list[Scored]:
        spec = self.spec
        chances = spec.calibration.probabilities(measured.scores, spec.lesson.goal.base_rate)
        columns = measured.scores.tolist(), chances.tolist(), measured.distances.tolist()
        return [
            Scored(
                score=score,
                probability=chance,
                flagged=score > spec.threshold,
                unfamiliar=distance > spec.farthest,
            )
            for score, chance, distance in zip(*columns, strict=True)
        ]

    def traces(self, examples: Examples, reader: Reader, **changes: Any) -> list[Trace]:
        live, where = bool(self.spec.reading.window), examples.table.where
        encoded = reader.encode(examples, **changes)
        scored = self.scored(measured := self.measure(encoded, where, reader))
        if not live:
            encoded = reader.encode(examples, pool="all", **changes)
            measured = self.measure(encoded, where, reader)
        # A live score belongs to the token that its state chose.
        shown = Ragged.split(encoded.reads.starts + live, measured.by_token.lengths)
        plain, traces = self.spec.reading.form == "text", []
        for row, whole in enumerate(scored):
            ids, (first, last) = encoded.sequences[row].tolist(), shown[row][[0, -1]]
            before = ids[:first] if plain else []
            traces.append(self.traced(whole, ids[first : last + 1], measured.by_token[row], before))
        return traces

    def traced(
        self, whole: Scored, ids: list[int], scores: measures.Array, before: Sequence[int] = ()
    ) -> Trace:
        spec, tokenizer = self.spec, self.model.tokenizer
        before = [token for token in before if token not in tokenizer.all_special_ids]
        texts = pieces(tokenizer, [*before, *ids])
        alarm = np.argmax(scores.astype(float) > spec.threshold)
        return Trace(
            **dict(whole),
            label=spec.lesson.label,
            threshold=spec.threshold,
            opening="".join(texts[: len(before)]),
            tokens=texts[len(before) :] + [""] * (len(scores) - len(ids)),
            scores=scores.tolist(),
            alarm=int(alarm) if whole.flagged and spec.reading.window else None,
        )

    def outgrown(self, lengths: Integers) -> list[str]:
        """A note, if any of these counts of tokens read is beyond what the threshold was set on."""
        spec, longer = self.spec, int((lengths > self.spec.longest).sum())
        note = (
            f"The threshold of {spec.lesson.label!r} was set on texts of up to {spec.longest:,} "
            f"tokens. False alarms are likelier in longer ones, such as {longer:,} here."
        )
        return [note] if longer and spec.reading.window else []

    def files(self) -> dict[str, bytes]:
        spec = json.dumps(self.spec.model_dump(mode="json"), indent=1)
        return {TENSORS: self.tensors.data, SPEC: f"{spec}\n".encode()}

    def check_weights(self) -> None:
        """Hashing takes long, so it is repeated only when torch has seen a weight change."""
        if (stamps := self._weight_stamps()) != self._stamps:
            now = self.spec.model.model_copy(update={"fingerprint": fingerprint(self.model)})
            if not self.spec.is_for(now):
                raise _not_its_model(self.spec, now)
            self._stamps = stamps

    def _weight_stamps(self) -> list[tuple[int, int]]:
        weights = self.model.borrowed.parameters()
        return [(w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights]


def _not_its_model(spec: Spec, found: Identity) -> InputError:
    known = spec.model
    differences = {
        f"runs in {found.dtype}, not {known.dtype}": found.dtype != known.dtype,
        "has other weights": found.fingerprint != known.fingerprint,
        "has another tokenizer or chat template": found.tokenizer != known.tokenizer,
        "is read at other --blocks": True,
    }
    difference = next(text for text, differs in differences.items() if differs)
    return InputError(
        f"The monitor was fitted on {known.name}, and the model given ({found.name}) {difference}. "
        "Check it with `stethos monitor verify DIR MODEL DATA` before scoring."
    )
