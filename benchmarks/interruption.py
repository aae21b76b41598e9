"""Kill commands at random moments, resume them, and compare with an undisturbed run.

python benchmarks/interruption.py [--kills 20] [--ranks 2] [--signal INT]

The models are the tests' tiny ones, with their work cut into small pieces as a large model's is.
"""

import argparse
import random
import signal
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import cycle, islice
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from jobs import Jobs, differences, saved
from processes import Command, in_small_pieces

STUDIES = ["probe", "erase", "patch", "interrogate", "monitor score"]


def start(words, cache, ranks):
    settings = {"STETHOS_CACHE": cache, "WORLD_SIZE": ranks}
    with redirect_stdout(sys.stderr):
        return [Command(words, in_small_pieces, **settings, RANK=rank) for rank in range(ranks)]


def finished(commands):
    if any(command.status() for command in commands):
        sys.exit("A command failed.")
    return commands


def main(given, folder):
    with redirect_stdout(sys.stderr):
        jobs, alone, draw = Jobs(folder), {}, random.Random(0)
        for study in STUDIES:
            jobs.run(study, folder / study, "--no-cache", "--device", "cpu")  # for its imports
            words = [*jobs.words(study, given.rows), "--out", folder / study]
            (alone[study],) = finished(start(words, jobs.new_cache(), 1))
    for trial, study in enumerate(islice(cycle(STUDIES), given.kills)):
        words = [*jobs.words(study, given.rows), "--out", out := folder / f"trial {trial}"]
        while True:  # until the kill comes before the end
            cache, share = jobs.new_cache(), draw.random()
            first = start(words, cache, given.ranks)
            seconds = share * alone[study].seconds
            killed = draw.choice(first).kill(signal.Signals[f"SIG{given.signal}"], seconds=seconds)
            for other in first:
                other.kill(signal.SIGTERM)  # as torchrun does
            if killed:
                break
        again = finished(start(words, cache, given.ranks))
        found, expected = saved(out), saved(folder / study)
        gap = next(
            (t for t in (0, 1e-6, 1e-5, 1e-4, 1e-3) if not differences(found, expected, t)), None
        )
        before, after = (
            sum(c.tokens for c in some) / alone[study].tokens for some in (first, again)
        )
        strays = {path.name for path in out.iterdir()} - {
            p.name for p in (folder / study).iterdir()
        }
        print(
            f"{study}, killed at {share:.0%} of its time: {before:.0%} of the tokens before and "
            f"{after:.0%} after; {len(found):,} values "
            + (f"DIFFER: {differences(found, expected, 1e-3)}" if gap is None else f"within {gap}")
            + (f"; LEFT {strays}" if strays else ""),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--signal", choices=["KILL", "TERM", "INT"], default="KILL")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
