"""Every study on DistilGPT-2: the command with a cold cache and again, and the call in Python.

python benchmarks/commands.py [--rows 150 1500] [--only probe erase]
"""

import argparse
import inspect
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import transformers.models.gpt2.modeling_gpt2  # noqa: F401 (so that no study pays for it)
from timing import timed

from stethos import cli

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from jobs import COMMANDS, made_up_rows

MODELS = {
    "model": "distilbert/distilgpt2",
    "other": "EleutherAI/pythia-70m",
    "encoder": "sentence-transformers/all-MiniLM-L12-v2",
}
# Their time is the training that is asked for, and `verify` is a `fit`.
LEFT_OUT = "reshape", "recency", "monitor verify"


def in_python(words):
    """The seconds of the function that the command calls, with the imports done."""
    command, bound, _ = cli._app().parse_args([*words, "--no-cache"])
    function = inspect.getclosurevars(command).nonlocals["function"]
    return timed(lambda: function(*bound.args, **bound.kwargs))[0]


def as_command(words, cache):
    environment = os.environ | {"STETHOS_CACHE": cache}
    command = [sys.executable, "-m", "stethos", *words]
    return timed(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))[
        0
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[150, 1500])
    parser.add_argument("--only", nargs="+", default=[s for s in COMMANDS if s not in LEFT_OUT])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for study in given.only:
            cells = []
            for count in given.rows:
                (rows := Path(folder, f"{count}.json")).write_text(json.dumps(made_up_rows(count)))
                names = MODELS | {"rows": rows, "monitor": Path(folder, "monitor fit")}
                words = [word.format(**names) for word in shlex.split(COMMANDS[study])]
                words += ["--out", str(Path(folder, study))]
                with tempfile.TemporaryDirectory() as cache:
                    cells += [as_command(words, cache), as_command(words, cache)]
                cells += [in_python(words)] if count == given.rows[0] else []
            print(f"| `{study}` | {' | '.join(f'{cell:.1f}' for cell in cells)} |", flush=True)
