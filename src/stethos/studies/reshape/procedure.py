"""Train a copy toward the target map, and measure what that cost it."""

from dataclasses import replace
from typing import Any

import numpy as np

from stethos.data.ragged import Integers
from stethos.engine.feeds import Feed, TextFeed, predicts
from stethos.engine.taps import Tap, evaluating, select
from stethos.errors import InputError
from stethos.ranks import this_rank
from stethos.reports.folder import check_folder
from stethos.reports.result import Verdict
from stethos.stats import measures
from stethos.stats.measures import Array
from stethos.studies.reshape.figures import METRICS
from stethos.studies.reshape.request import Request
from stethos.studies.reshape.result import WEIGHTS_FILE, Accuracy, ReshapeResult, Truth
from stethos.studies.reshape.scoring import Seen, distance, hits, seen
from stethos.studies.reshape.targets import at_depths, target_map
from stethos.studies.reshape.training import Training, trainable_copy
from stethos.workflows.feeding import feed_for
from stethos.workflows.maps import cells_of
from stethos.workflows.provenance import provenance
from stethos.workflows.reading import name_of, open_model, weights_fingerprint

_POSITIONS = 64  # of a text, at which predictions are distilled and scored
_VALIDATION_TOKENS = 2048


def run(request: Request) -> ReshapeResult:
    if (out := request.lineup.options["out"]) and this_rank().leads:
        check_folder(out, files=[WEIGHTS_FILE, "config.json", "tokenizer.json"])
    return _Run(request).result()


class _Run:
    def __init__(self, request: Request) -> None:
        self.request, self.options = request, request.lineup.options
        self.random = np.random.default_rng(request.seed)
        self.model, self.teacher = self._opened(0)
        self.student = trainable_copy(self.teacher)
        self.taps = self._taps(self.student)
        self.classes = self._classes()

    def _opened(self, place: int) -> tuple[Any, Feed]:
        examples = self.request.lineup.examples
        if examples.prompts:
            examples = replace(examples, prompts=replace(examples.prompts, words=None))
        model = open_model(self.request.lineup.sources[place], examples, self.options)
        if (feed := feed_for(model, examples, self.options, _POSITIONS)) is None:
            raise InputError(
                f"{model.name} predicts neither a next token nor a class, so it has no outputs to "
                "keep. Give a language model or a classifier."
            )
        return model, feed

    def _taps(self, feed: Feed) -> list[Tap]:
        taps = select(feed.taps(self.options["site"]), self.options["layers"])
        if len(taps) < 2:
            raise InputError("A map needs two layers or more. Check --layers, --blocks and --site.")
        return taps

    def _classes(self) -> Integers | None:
        is_text = isinstance(self.teacher, TextFeed)
        if is_text and predicts(self.model) == "token":
            return None
        with evaluating(self.teacher.network):
            count = self.teacher.run(self.request.split.train[:2]).logits.shape[1]
        return self.request.classes(count, (is_text and self.model.config.label2id) or {})

    def _target(self) -> Array:
        request = self.request
        if request.target is not None:
            return target_map(request.target, len(self.taps))
        _, other = self._opened(1)
        found = seen(other, self._some(request.split.train), self._taps(other), request.kernel)
        return at_depths(found.map, len(self.taps))

    def _some(self, rows: Integers) -> Integers:
        enough = np.searchsorted(self.teacher.lengths[rows].cumsum(), _VALIDATION_TOKENS)
        return rows[: max(enough, 8)]

    def result(self) -> ReshapeResult:
        request, split, kernel = self.request, self.request.split, self.request.kernel
        before = seen(self.teacher, split.test, self._taps(self.teacher), kernel)
        target = np.where(np.isfinite(before.map), self._target(), np.nan)
        if not np.isfinite(target).any():
            raise InputError("The target is all on layers that are constant. Check --layers.")
        checked = self._some(split.validation)
        original = seen(self.teacher, checked)
        if not all(len(hits(found, found, self.classes)[0]) for found in (original, before)):
            raise InputError("The texts are too short to have a next token. Give longer ones.")

        def judge() -> tuple[float, float]:
            found = seen(self.student, checked, self.taps, kernel)
            return hits(found, original, self.classes)[0].mean(), distance(found.map, target)

        is_text = isinstance(self.student, TextFeed)
        training = Training(
            self.teacher, self.student, self.taps, target, kernel, 256 if is_text else 128, judge
        )
        rate = request.learning_rate or (1e-4 if is_text else 3e-3)
        history, step = training.run(
            split.train, request.steps, rate, request.tolerance, self.random
        )
        self.student.network.requires_grad_()
        after = seen(self.student, split.test, self.taps, kernel)
        accuracy = [self._accuracy("Clean", before, after, before)]
        for name, feed in self.teacher.corrupted(self.random).items():
            pair = (seen(f, split.test) for f in (feed, feed.through(self.student.network)))
            accuracy.append(self._accuracy(name, next(pair), next(pair), before))
        name = name_of(self.model)
        truth: Truth = "original" if self.classes is None else "labels"
        truth = truth if before.following is None else "next token"
        distances = distance(before.map, target), distance(after.map, target)
        table = request.lineup.examples.table
        result = ReshapeResult(
            verdict=_verdict(name, *distances, accuracy[0], METRICS[truth], request.tolerance),
            notes=[
                *table.notes,
                *(self.student.encoded.notes if isinstance(self.student, TextFeed) else ()),
            ],
            provenance=provenance(
                request.lineup.names[0] or f"<{name}>",
                weights_fingerprint(self.model, self.options),
                table,
                request.settings,
            ),
            name=name,
            kernel=kernel,
            truth=truth,
            rows={part: len(rows) for part, rows in vars(split).items()},
            layers=[tap.layer for tap in self.taps],
            target=cells_of(target),
            before=cells_of(before.map),
            after=cells_of(after.map),
            distance_before=distances[0],
            distance_after=distances[1],
            correlation=_correlation(after.map, target),
            accuracy=accuracy,
            history=history,
            step=step,
        )
        if isinstance(self.student, TextFeed):
            self.student.model.name = f"<{name}, reshaped>"
        result._model = getattr(self.student, "model", self.student.network)
        return result

    def _accuracy(self, inputs: str, before: Seen, after: Seen, clean: Seen) -> Accuracy:
        groups = self.request.groups
        was, now = (
            measures.mean(right, groups[rows])
            for right, rows in (hits(found, clean, self.classes) for found in (before, after))
        )
        same = measures.mean(before.choices == after.choices, groups[before.owners])
        return Accuracy(
            inputs=inputs,
            before=was.proportion(),
            after=now.proportion(),
            change=(now - was).estimate(),
            agreement=same.proportion(),
        )


def _correlation(cells: Array, target: Array) -> float | None:
    known = np.isfinite(cells + target)
    if known.sum() < 2 or min(cells[known].std(), target[known].std()) < 1e-9:
        return None
    return float(np.corrcoef(cells[known], target[known])[0, 1])


def _verdict(
    name: str, before: float, after: float, clean: Accuracy, metric: str, tolerance: float
) -> Verdict:
    moved = f"its distance from the target went from {before:.2f} to {after:.2f}"
    cost = f"{metric} from {clean.before.value:.1%} to {clean.after.value:.1%}"
    if not after < before / 2:
        text = (
            f"The map of {name} did not get halfway to the target while its outputs were kept: "
            f"{moved}, and {cost}. More --steps or --tolerance may move it further."
        )
        return Verdict(code="resisted", text=text)
    if clean.change.value < -tolerance - 1e-9:
        text = f"The map of {name} was redrawn, at a cost: {moved}, but {cost}."
        return Verdict(code="costly", text=text)
    text = f"The map of {name} was redrawn, and its test {metric} held: {moved}, and {cost}."
    return Verdict(code="reshaped", text=text)
