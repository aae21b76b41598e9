"""Activations lined up with their labels: the units that probes are fitted to."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch

from stethos.data.ragged import Integers
from stethos.errors import InputError
from stethos.methods.probes.features import Features
from stethos.store.activations import Activations
from stethos.workflows.labelled import Labelled


@dataclass(frozen=True)
class Site:
    layer: int
    head: int | None = None


@dataclass(frozen=True)
class Units:
    data: Labelled  # with an item for each unit
    activations: Activations
    states: Integers  # those that have a label
    owners: Integers | None  # the unit of each, where a unit is all the tokens of a text
    device: torch.device

    @classmethod
    def of(
        cls,
        data: Labelled,
        activations: Activations,
        device: torch.device,
        *,
        by_token: bool = False,
    ) -> Self:
        origin = activations.origin
        rows, words = (origin.rows, origin.words) if origin else (np.arange(len(activations)), None)
        items = data.locate(rows, words)
        states = np.flatnonzero(items >= 0)
        if not by_token:
            return cls(data.take(items[states]), activations, states, None, device)
        if origin is None or origin.tokens is None or origin.settings["pool"] != "all":
            raise InputError("The attention probe needs every token. Capture with --pool all.")
        units, owners = np.unique(items[states], return_inverse=True)
        return cls(data.take(units), activations, states, owners, device)

    @property
    def kind(self) -> Literal["text", "word", "token", "row"]:
        origin = self.activations.origin
        if origin is None or origin.tokens is None:
            return "row"
        if self.owners is None and origin.settings["pool"] == "all":
            return "token"
        return "text" if origin.words is None else "word"

    @property
    def last_tokens(self) -> Integers | None:
        origin = self.activations.origin
        if origin is None or origin.tokens is None:
            return None
        tokens = origin.tokens[self.states]
        return tokens if self.owners is None else tokens[np.bincount(self.owners).cumsum() - 1]

    def sites(self, layer: int) -> list[Site]:
        heads = self.activations.origin.heads if self.activations.origin else None
        return [Site(layer, head) for head in range(heads)] if heads else [Site(layer)]

    def features(self, site: Site) -> Features:
        states = self.activations.layer(site.layer)
        if site.head is not None:
            states = states.chunk(len(self.sites(site.layer)), dim=1)[site.head].contiguous()
        if len(self.states) < len(states):
            states = states[torch.from_numpy(self.states)]
        owners = None if self.owners is None else torch.from_numpy(self.owners).to(self.device)
        return Features(states.to(self.device), owners)
