"""This process's place among those that `torchrun` or `accelerate launch` started."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Rank:
    number: int = 0
    of: int = 1
    on_this_machine: int = 0

    @property
    def leads(self) -> bool:
        """Only one of a command's processes saves and prints the result."""
        return self.number == 0


def this_rank() -> Rank:
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK"
    number, count, local = (os.environ.get(name, "") for name in names)
    if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
        return Rank()
    return Rank(int(number), int(count), int(local) if local.isdecimal() else 0)
