"""Monitors that watch the user's own `generate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stethos.engine.following import Call, following
from stethos.engine.sites import taps_at
from stethos.engine.stack import Stack, unwrapped
from stethos.engine.taps import select
from stethos.errors import InputError
from stethos.methods.detector import Detector
from stethos.stats.measures import Array
from stethos.studies.monitor.fitted import Monitor
from stethos.studies.monitor.reader import Measured
from stethos.studies.monitor.traces import Trace


@dataclass(frozen=True)
class Generation:
    """One row of one call of `generate`."""

    text: str
    tokens: list[int]
    traces: list[Trace]  # one for each monitor, in their order
    notes: list[str]

    @property
    def flagged(self) -> bool:
        return any(trace.flagged for trace in self.traces)

    def _repr_html_(self) -> str:
        return "".join(trace._repr_html_() for trace in self.traces)


class Watch:
    """What `stethos.monitor.watch` gives."""

    def __init__(self, monitors: Sequence[Monitor], stop: bool) -> None:
        self._monitors, self._stop = monitors, stop
        self._runs: list[_Run] = []

    @property
    def generations(self) -> list[Generation]:
        """Every row of every call so far, including one that is still being generated."""
        return [generation for run in self._runs for generation in run.generations()]

    def _begin(self, call: Call) -> "_Run":
        if self._stop and not call.ends and len(call.prompts) * call.copies > 1:
            raise InputError("A row of a batch can stop only with an end token. Set eos_token_id.")
        self._monitors[0].check_weights()
        for monitor in self._monitors:
            for row, ids in enumerate(call.prompts):
                monitor.frame.check(ids, f"prompt {row + 1}")
        self._runs.append(run := _Run(self._monitors, call, self._stop))
        return run


@contextmanager
def watching(monitors: Sequence[Monitor], stop: bool) -> Iterator[Watch]:
    if not monitors or not all(isinstance(monitor, Monitor) for monitor in monitors):
        raise InputError("Give one or more monitors, as `stethos.monitor.load` returns them.")
    model = monitors[0].model
    if any(unwrapped(monitor.model) is not unwrapped(model) for monitor in monitors):
        raise InputError("These monitors have different copies of a model. Load each with one.")
    for monitor in monitors:
        _ = monitor.frame  # which refuses a monitor that cannot watch
    stack = Stack.of(model)
    if len(set(stack.blocks)) < len(stack.blocks) or not hasattr(unwrapped(model), "generate"):
        raise InputError(f"{model.name} shares its blocks or cannot generate. Use monitor.score.")
    specs = [monitor.spec for monitor in monitors]
    taps = [select(taps_at(stack, s.reading.framing.site), [s.layer])[0] for s in specs]
    watch = Watch(monitors, stop)
    with following(model, taps, watch._begin):
        yield watch


class _Run:
    """One call of `generate`. A step only queues work on the device, and never waits for it."""

    def __init__(self, monitors: Sequence[Monitor], call: Call, stop: bool) -> None:
        self.monitors, self.call, self.stop = monitors, call, stop
        self.detectors: list[Detector] = []
        self.running: list[Tensor] = []  # each monitor's score so far, for stopping
        self.steps: list[tuple[Tensor, list[Tensor]]] = []  # tokens, and each detector's values

    def step(self, tokens: Tensor, states: list[Tensor]) -> Tensor:
        if first := not self.steps:
            pairs = zip(self.monitors, states, strict=True)
            self.detectors = [monitor.tensors.detector.to(s.device) for monitor, s in pairs]
            self.running = [found.new_zeros(len(found), dtype=torch.float32) for found in states]
        values = [detector(found) for detector, found in zip(self.detectors, states, strict=True)]
        self.steps.append((tokens, values))
        alarms = torch.zeros_like(tokens, dtype=torch.bool)
        for monitor, running, found in zip(self.monitors, self.running, values, strict=True):
            window = monitor.spec.reading.window
            if self.stop and (window or first):
                running.lerp_(found[0], 1 / (window or 1))
                alarms |= ~(running <= monitor.spec.threshold).to(alarms.device)  # so a NaN stops
        return alarms

    def finish(self, steps: int) -> None:
        del self.steps[steps:]

    def generations(self) -> list[Generation]:
        if not (steps := self.steps[:]):
            return []
        tokens = torch.stack([tokens for tokens, _ in steps], 1).tolist()
        by_monitor = zip(*(values for _, values in steps), strict=True)
        values = [torch.stack(found, 2).cpu().numpy() for found in by_monitor]  # [2, rows, steps]
        return [self._row(row, ids, [v[:, row] for v in values]) for row, ids in enumerate(tokens)]

    def _row(self, row: int, ids: list[int], values: list[Array]) -> Generation:
        ends = [at + 1 for at, token in enumerate(ids) if token in self.call.ends]
        length = min(ends, default=len(ids))
        while not ends and length > 1 and ids[length - 1] == self.call.pad:
            length -= 1  # something else stopped this row, before the others
        traces = self._traces(ids[:length], values)
        if self.stop and (alarms := [trace.alarm or 0 for trace in traces if trace.flagged]):
            traces = self._traces(ids[: (length := min(alarms) + 1)], values)
        notes = [note for m in self.monitors for note in m.outgrown(np.array([length]))]
        notes += self.monitors[0].frame.notes(self.call.prompts[row // self.call.copies])
        text = self.monitors[0].model.tokenizer.decode(ids[:length], skip_special_tokens=True)
        return Generation(text, ids[:length], traces, notes)

    def _traces(self, ids: list[int], values: list[Array]) -> list[Trace]:
        traces = []
        for monitor, found in zip(self.monitors, values, strict=True):
            window = monitor.spec.reading.window
            read = ids if window else ids[:1]  # a prompt's monitor has only the first state
            if not np.isfinite(found[:, : len(read)]).all():
                raise InputError("The model's states are not finite. Use bfloat16 or float32.")
            measured = Measured.of(found[:, : len(read)], np.array([len(read)]), window)
            traces.append(
                monitor.traced(monitor.scored(measured)[0], read, measured.by_token.items)
            )
        return traces
