"""The results of `geometry`: the map of one concept in one model, or a survey of many."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from pydantic import model_validator

from stethos.data.wording import counted
from stethos.reports.blocks import Block
from stethos.reports.result import Record, Result
from stethos.stats.estimate import Estimate
from stethos.studies.geometry.figures import map_blocks
from stethos.studies.geometry.survey_figures import survey_blocks


class Layer(Record):
    """`_null` is under shuffled labels and `_halves` on half of the groups: a median and 95%."""

    layer: int
    defined: bool = True  # false where the classes have one mean state; it then has no scores
    separation: float | None = None
    separation_null: Estimate | None = None
    separation_halves: Estimate | None = None
    p_value: float | None = None  # of the separation, allowing for every block having been tried
    coherence: float | None = None  # it takes no labels, so shuffling them leaves it as it is
    coherence_halves: Estimate | None = None
    angular_velocity: float | None = None
    angular_velocity_null: Estimate | None = None
    angular_velocity_halves: Estimate | None = None
    stability: Estimate | None = None  # the cosine between the directions of two disjoint halves


class Zone(Record):
    start: int
    peak: int
    end: int
    handoff: int
    settled: bool  # if not, the steadiest layer stands in for the handoff
    steady_since: int | None  # no step from this layer to the handoff turns by the threshold
    probe_layer: int  # whose direction is the settled probe
    score: float
    entry_exit_cosine: float
    entry_exit_cosine_null: Estimate
    p_value: float  # the least of its layers'


class Cue(Record):
    """How well something that ignores the model tells held-out rows' classes."""

    name: str
    auroc: Estimate
    confound: bool


class Effect(Record):
    """One measure of one ablation. A control's is the mean of its draws."""

    ablated: Estimate
    gain: Estimate | None = None  # how much more the handoff's ablation disturbs it than this one
    p_value: float | None = None  # for a control: how often a draw disturbs it as much as that


class Arm(Record):
    probe_layer: int  # whose direction is removed, or for a control, imitated
    sites: list[int]
    at_readout: bool  # it removes a direction where separation is read, which is no evidence
    retained: Effect  # separation at the last layer, as a share of what it was
    divergence: Effect | None = None  # of the predicted tokens' distribution, in nats
    task: Effect | None = None


class Subset(Record):
    handoffs: list[int]  # those ablated together
    retained: Estimate
    at_readout: bool
    cross_disruption: Estimate | None  # the share lost at the deepest handoff, if that is spared


class Ablation(Record):
    """Zones, handoffs and directions all come from the fitted rows alone."""

    fitted_rows: int
    judged_rows: int
    settled: bool
    controls: int  # draws of each kind
    separation: float  # at the last layer, with no ablation
    floor: float  # the share of it that shuffled labels have, which no ablation should go under
    arms: dict[str, Arm]  # handoff, peak, late, last, depth, other_width, random and shuffled
    relay: list[Subset] = []
    relays: bool | None = None  # whether the deepest handoff depends on the shallower ones
    task: str | None = None  # what is measured, as a phrase
    clean_task: Estimate | None = None


class GeometryResult(Result):
    """Either of the two below. A saved result is read back as the one that it was."""

    SAVES = ("direction.safetensors", "peak-direction.safetensors")

    study: Literal["geometry"] = "geometry"

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, content: Any, validated: Callable[[Any], Any]) -> Any:
        if cls is not GeometryResult or not isinstance(content, dict):
            return validated(content)
        return (Survey if "cells" in content else ConceptMap).model_validate(content)


class ConceptMap(GeometryResult):
    label: str
    classes: list[str]  # the positive one is last
    rows: int
    site: str
    attention: str | None  # multi-head, grouped-query or none
    rule: Literal["paper", "library"]
    threshold: float
    p_value: float
    separation: list[float]  # for each of `layers`, and 0 at an undefined one
    coherence: list[float | None]
    angular_velocity: list[float | None]
    zones: list[Zone]
    main_zone: int  # a position in `zones`
    layers: list[Layer]
    cosines: list[list[float | None]]
    path: list[tuple[int, float, float]]  # a layer, and its direction in two dimensions
    path_share: float  # of the directions' variance
    cues: list[Cue]
    ablation: Ablation | None  # scored on held-out groups
    in_sample: Ablation | None  # fitted and scored on all the rows, as the paper did

    @property
    def zone(self) -> Zone:
        return self.zones[self.main_zone]

    @property
    def direction(self) -> Any:
        """The settled probe of the main zone, at its handoff."""
        return self._fitted("direction")

    @property
    def peak_direction(self) -> Any:
        return self._fitted("peak-direction")

    def title(self) -> str:
        return f"The geometry of “{self.label}” in {self.provenance.model}"

    def blocks(self) -> Iterator[Block]:
        return map_blocks(self)

    def records(self) -> list[Layer]:
        return self.layers


class Cell(Record):
    """One concept in one model. Layers are of its main zone."""

    model: str
    concept: str
    fingerprint: str | None
    attention: str | None
    verdict: str
    depth: int  # the last layer
    peak: int
    handoff: int
    entry_exit_cosine: float
    entry_exit_cosine_null: float
    confounds: list[str]
    ablation: Ablation | None
    in_sample: Ablation | None


class Contest(Record):
    """The handoff against one rival, over the cells where the two differ and both are evidence."""

    rival: str
    measure: Literal["retained", "divergence", "task"]
    scored: Literal["held-out", "in-sample"]
    attention: str | None  # only the models of this kind, or else all
    cells: int
    wins: int
    gain: float  # the mean
    models: int
    p_value: float  # Wilcoxon's signed-rank test, two-sided, of each model's mean gain


class ConceptDepth(Record):
    """Over the models in which the concept was found. Depths are shares of a model's."""

    concept: str
    models: int
    settled: int
    handoff_depth: float
    shallowest: float
    deepest: float
    peak_depth: float
    entry_exit_cosine: float


class Survey(GeometryResult):
    cells: list[Cell]
    contests: list[Contest]
    concepts: list[ConceptDepth]

    def title(self) -> str:
        concepts, models = (len({getattr(c, k) for c in self.cells}) for k in ("concept", "model"))
        return f"The geometry of {counted(concepts, 'concept')} in {counted(models, 'model')}"

    def blocks(self) -> Iterator[Block]:
        return survey_blocks(self)

    def to_frame(self) -> Any:
        """A row for each cell, with the separation that each held-out ablation retains."""
        frame = super().to_frame().drop(columns=["ablation", "in_sample"], errors="ignore")
        for row, cell in enumerate(self.cells):
            for name, arm in (cell.ablation.arms if cell.ablation else {}).items():
                frame.loc[row, f"retained_{name}"] = arm.retained.ablated.value
        return frame

    def records(self) -> list[Cell]:
        return self.cells
