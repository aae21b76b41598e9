"""This process's place among those that `torchrun` or `accelerate launch` started."""

import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rank:
    number: int = 0
    of: int = 1
    on_this_machine: int = 0
    machine_has: int = 1  # processes

    @property
    def leads(self) -> bool:
        """Only one of a job's processes saves and prints the result."""
        return self.number == 0

    def takes(self, work: Any) -> Any:
        """Marks this process's rows, given an array of their costs.

        Shares are equal stretches, so that rows with a common prefix stay together.
        """
        before = (work.cumsum() - work).clip(max=work.sum() - 1)  # a repeat costs nothing
        return before * self.of // work.sum() == self.number


def this_rank() -> Rank:
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    number, count, local, here = (os.environ.get(name, "") for name in names)
    if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
        return Rank()
    if not local.isdecimal():
        return Rank(int(number), int(count))
    return Rank(int(number), int(count), int(local), int(here if here.isdecimal() else count))
