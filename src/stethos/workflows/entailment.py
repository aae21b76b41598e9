"""Whether one text follows from another, by a natural-language-inference classifier."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

from stethos.engine.fingerprint import cache_key
from stethos.engine.loading import load
from stethos.errors import InputError
from stethos.store.replies import replies
from stethos.workflows.encoders import encoded_batches

Pair = tuple[str, str]  # a premise and a hypothesis


class Entailer:
    def __init__(self, model: Any, *, cache: bool, device: str | None = None) -> None:
        self._model, self._cache = load(model, device=device), cache
        self.name = self._model.name
        labels = {name.lower(): index for index, name in self._model.config.id2label.items()}
        if not {"entailment", "contradiction"} <= labels.keys():
            raise InputError(
                f"{self.name} has no classes named entailment and contradiction. Give --entailer "
                "a model such as cross-encoder/nli-deberta-v3-xsmall, or use this one as --judge."
            )
        self._classes = [labels["entailment"], labels["contradiction"]]
        self._limit = min(self._model.context(), 512)
        self._lock = threading.Lock()

    def probabilities(self, pairs: Sequence[Pair]) -> list[tuple[float, float]]:
        """Of entailment and of contradiction. A long premise counts by its best stretch."""
        with self._lock:
            stretches = {premise: self._stretches(premise) for premise in dict(pairs)}
            asked = [(part, claim) for premise, claim in pairs for part in stretches[premise]]
            source = cache_key(self._model, self._cache)
            found = iter(replies(source, asked, self._classified))
        return [max(tuple(next(found)) for _ in stretches[premise]) for premise, _ in pairs]

    def _stretches(self, premise: str) -> list[str]:
        size = self._limit * 2 // 3
        if len(premise) * 4 <= size:
            return [premise]
        whole = premise.encode(errors="replace").decode()
        tokens = self._model.tokenizer(
            whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        places = tokens["offset_mapping"] or [(0, 0)]
        starts = range(0, max(len(places) - size // 4, 1), size - size // 4)
        return [whole[places[at][0] : places[at : at + size][-1][1]] for at in starts]

    def _classified(self, pairs: list[Pair]) -> Iterator[tuple[int, list[float]]]:
        model, columns = self._model, [list(texts) for texts in zip(*pairs, strict=True)]
        batches = encoded_batches(model, model.borrowed, columns, self._limit, "Comparing")
        for rows, _, output in batches:
            found = output.logits.float().softmax(1)[:, self._classes]
            yield from zip(rows, found.tolist(), strict=True)
