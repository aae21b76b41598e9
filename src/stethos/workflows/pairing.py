"""Reading a lineup, so that row k is the same text, word or token in every model."""

import re
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import numpy as np
import torch

from stethos.data.ragged import Integers
from stethos.errors import InputError
from stethos.methods.devices import choose_device
from stethos.methods.similarity.layers import Layer, check_rows
from stethos.reports.result import Provenance
from stethos.store.activations import Activations, Origin
from stethos.workflows.examples import Examples
from stethos.workflows.labelled import row_groups
from stethos.workflows.lineup import Lineup
from stethos.workflows.options import ReadOptions
from stethos.workflows.provenance import provenance
from stethos.workflows.reading import open_model, read, weights_fingerprint

Unit = Literal["text", "word", "token", "row"]


@dataclass(frozen=True)
class Side:
    name: str  # for a reader
    source: str  # as it was given, or in angle brackets for an object
    fingerprint: str | None
    model: Any  # opened; none where only its states were asked for
    activations: Activations
    states: Integers  # those of the activations that are paired
    layers: dict[int, Layer]

    @property
    def judged(self) -> list[int]:
        """The layers that verdicts rest on. A text's layer 0 only says which token is where."""
        origin = self.activations.origin
        embeds = bool(origin and origin.tokens is not None and origin.settings["site"] == "block")
        numbers = [number for number in self.layers if number or not embeds] or list(self.layers)
        return [number for number in numbers if self.layers[number].varies]


@dataclass(frozen=True)
class Paired:
    sides: list[Side]
    examples: Examples
    unit: Unit
    rows: Integers  # of the table, for each paired row
    places: Integers | None  # which word or token of its text
    groups: Integers  # rows that are not independent: of one text, equal texts, or one group
    notes: list[str]

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, index: int) -> str:
        table, row = self.examples.table, int(self.rows[index])
        place = f"index {row}" if table.source == "<arrays>" else table.where(row)
        return place if self.places is None else f"{place}, {self.unit} {self.places[index]}"

    def text(self, index: int) -> str | None:
        if (prompts := self.examples.prompts) is None:
            return None
        row = int(self.rows[index])
        if self.unit != "word" or self.places is None or not prompts.words:
            return prompts.texts[row]
        return self.examples.word(row, int(self.places[index]))

    def provenance(self, settings: dict[str, Any]) -> Provenance:
        first = self.sides[0]
        return provenance(first.source, first.fingerprint, self.examples.table, settings)


def read_paired(lineup: Lineup, *, by_word: bool = False, keep_models: bool = False) -> Paired:
    """With pool="all", rows are tokens where the tokenizers agree, and words where they do not."""
    models = {id(source): _opened(source, lineup) for source in lineup.sources}
    examples, options, notes = _how_to_read(lineup, list(models.values()), by_word)
    found = {}
    for key in list(models):  # one model's weights at a time, unless they are needed later
        model = models[key] if keep_models else models.pop(key)
        found[key] = read(model, examples, options), weights_fingerprint(model, options)
    chosen, origin = _shared_states([activations for activations, _ in found.values()])
    device = _device_for(options, [activations for activations, _ in found.values()])
    sides = {}
    for (key, (activations, fingerprint)), states in zip(found.items(), chosen, strict=True):
        place = [id(source) for source in lineup.sources].index(key)
        own, given = activations.origin, lineup.names[place]
        name = own.model.strip("<>") if own else given or f"array {place + 1}"
        is_array = isinstance(lineup.sources[place], Activations)
        source = given or ("<Activations>" if is_array else f"<{name}>")
        layers = {}
        for number in activations.layers:
            layer = Layer(activations.layer(number).to(device), f"Layer {number} of {name}")
            layers[number] = layer.take(states) if len(states) < len(layer) else layer
        if constant := [str(number) for number, layer in layers.items() if not layer.varies]:
            notes.append(
                f"Layers of {name} that are undefined, because every row has the same state "
                f"there: {', '.join(constant)}."
            )
        notes += own.notes if own else []
        sides[key] = Side(name, source, fingerprint, models.get(key), activations, states, layers)
    check_rows([layer for side in sides.values() for layer in side.layers.values()])
    for side in sides.values():
        if not side.judged:
            raise InputError(
                f"Every row has the same state at every layer of {side.name}, so there is nothing "
                "to compare. Check --text, --pool and --layers."
            )
    rows = origin.rows if origin else np.arange(len(chosen[0]))
    if origin is None and len(rows) != len(examples.table):
        raise InputError(f"Give a row of {examples.table.source} for each row of the activations.")
    unit = _unit(origin)
    places = {"token": origin.positions, "word": origin.words}.get(unit) if origin else None
    groups = np.unique(row_groups(examples, lineup.group)[rows], return_inverse=True)[1]
    notes = list(dict.fromkeys([*examples.table.notes, *notes]))
    return Paired(
        [sides[id(s)] for s in lineup.sources], examples, unit, rows, places, groups, notes
    )


def _opened(source: Any, lineup: Lineup) -> Any:
    """Reading options are refused for activations, unless there is a model that they are for."""
    mixed = not all(isinstance(other, Activations) for other in lineup.sources)
    if mixed and isinstance(source, Activations):
        return source
    return open_model(source, lineup.examples, lineup.options)


def _how_to_read(
    lineup: Lineup, models: list[Any], by_word: bool
) -> tuple[Examples, ReadOptions, list[str]]:
    examples, options, prompts = lineup.examples, lineup.options, lineup.examples.prompts
    tokenizers = [model.tokenizer for model in models if hasattr(model, "tokenizer")]
    origins = [m.origin for m in models if isinstance(m, Activations) and m.origin]
    if prompts is None or by_word or any(origin.words is not None for origin in origins):
        return examples, options, []
    if options["pool"] != "all" or same_tokens(tokenizers, prompts.texts):
        return replace(examples, prompts=replace(prompts, words=None)), options, []
    if prompts.chats or prompts.spans:
        raise InputError(
            "The tokenizers differ, and chats and spans cannot be paired by word. "
            "Use --tokens last."
        )
    words = prompts.words or [[m.span() for m in re.finditer(r"\S+", t)] for t in prompts.texts]
    note = "The tokenizers differ, so rows are paired by word."
    return (
        replace(examples, prompts=replace(prompts, words=words)),
        options | {"pool": None},
        [note],
    )


def same_tokens(tokenizers: list[Any], texts: list[str]) -> bool:
    """Whether they split these texts alike."""
    splits = (tokenizer(texts, verbose=False)["input_ids"] for tokenizer in tokenizers)
    first = next(splits, None)
    return all(split == first for split in splits)


def _unit(origin: Origin | None) -> Unit:
    if origin is None or origin.tokens is None:
        return "row"
    if origin.settings["pool"] == "all":
        return "token"
    return "text" if origin.words is None else "word"


def _shared_states(found: list[Activations]) -> tuple[list[Integers], Origin | None]:
    """Each one's states that all of them have, and where those came from."""
    origins = [activations.origin for activations in found if activations.origin]
    everything = [np.arange(len(activations)) for activations in found]
    if not origins:
        return everything, None
    first, units = origins[0], {_unit(origin) for origin in origins}
    if units == {"word"} and len(origins) == len(found):
        words = [np.asarray(origin.words) for origin in origins]
        width = 1 + max(map(np.max, words))
        keys = [origin.rows * width + word for origin, word in zip(origins, words, strict=True)]
        shared = reduce(np.intersect1d, keys)
        chosen = [np.searchsorted(key, shared) for key in keys]
        return chosen, replace(first, rows=shared // width, words=shared % width)
    compared = ("rows", "tokens") if "token" in units else ("rows",)
    for origin in origins[1:]:
        if not all(np.array_equal(getattr(first, k), getattr(origin, k)) for k in compared):
            raise InputError(
                f"The states of {first.model} and {origin.model} are not of the same rows or "
                "tokens. Read both in the same way, by text or by word."
            )
    return everything, first


def _device_for(options: ReadOptions, found: list[Activations]) -> torch.device:
    """A GPU, if all the states fit in it with room to work."""
    device = choose_device(options["device"])
    if device.type != "cuda":
        return torch.device("cpu")
    size = sum(a.layer(a.layers[0]).nbytes * len(a.layers) for a in found)
    return device if 4 * size < torch.cuda.mem_get_info(device)[0] else torch.device("cpu")
