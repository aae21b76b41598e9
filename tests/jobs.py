"""A command line for every study, on tiny models and any number of rows.

What must hold of all studies alike is checked on these: on a GPU, among several processes, after a
kill, and at ten times the size.
"""

import json
import math
import shlex
import shutil
import tempfile
from pathlib import Path

import agreement
import tiny

from stethos import cli
from stethos.store.cache import cache_folder

_CONCEPT = "--label plural"
_CHOICE = "--correct correct --wrong wrong"
COMMANDS = {
    "probe": f"probe {{model}} {{rows}} {_CONCEPT}",
    "ccs": f"ccs {{model}} {{rows}} --contrast corrupt {_CONCEPT}",
    "erase": f"erase {{model}} {{rows}} {_CONCEPT} {_CHOICE} --controls 1",
    "steer": f"steer {{model}} {{rows}} {_CONCEPT} --toward ' run' --away ' runs' --controls 1",
    "patch": f"patch {{model}} {{rows}} --corrupt corrupt {_CHOICE}",
    "geometry": f"geometry {{model}} {{rows}} {_CONCEPT} --controls 3",
    "compare": "compare {model} {other} {rows}",
    "fingerprint": "fingerprint {model} {model} {rows} --unrelated {other}",
    "reshape": "reshape {model} {rows} --target low --steps 10",
    "recency": "recency {model} {rows} --stage noise --preset cpu --epochs 8 --batch 32",
    "interrogate": "interrogate {model} {rows} --question text --answer none --gold correct "
    "--embedder {encoder} --max-tokens 3 --reconstructions 2 --samples 2",
    "monitor fit": f"monitor fit {{model}} {{rows}} {_CONCEPT} --max-fpr 0.2",
    "monitor score": "monitor score {monitor} {rows}",
    "monitor verify": "monitor verify {monitor} {other} {rows}",
}
_FILLERS = [f" {word}" for word in tiny.WORDS[1:] if f" {word}" not in agreement.NOUNS]


def made_up_rows(count):
    return agreement.rows(count, fillers=_FILLERS)


class Jobs:
    """The models, the data and a fitted monitor, in a folder."""

    def __init__(self, folder):
        self.folder = folder
        tiny.saved(folder / "model")
        agreement.model().network.save_pretrained(folder / "model")
        tiny.saved(folder / "other", "llama")
        tiny.saved(folder / "encoder", "bert")
        fit = [*self.words("monitor fit"), "--out", str(folder / "monitor"), "--device", "cpu"]
        assert cli.run([*fit, "--no-cache"]) == 0
        self._scripts = cache_folder() / "scripts"

    def new_cache(self):
        """Empty but for the charts' script, which a forked process cannot bundle."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(self._scripts, folder / "scripts")
        return folder

    def words(self, study, rows=150):
        """`rows` is how many, or a file of them."""
        paths = {name: self.folder / name for name in ("model", "other", "encoder", "monitor")}
        paths["rows"] = self.folder / f"{rows}.json" if isinstance(rows, int) else rows
        if not paths["rows"].exists():
            paths["rows"].write_text(json.dumps(made_up_rows(rows)))
        return [word.format(**paths) for word in shlex.split(COMMANDS[study])]

    def run(self, study, out, *options):
        assert cli.run([*self.words(study), "--out", str(out), *options]) == 0
        return saved(out)


def saved(folder):
    """Every value in a saved result, by its path. How it was asked for is left out."""
    content = json.loads((folder / "result.json").read_bytes())
    del content["provenance"]["settings"]
    return dict(_leaves(content, ""))


def _leaves(value, path):
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, f"{path}/{key}")
    else:
        yield path, value


def differences(found, expected, tolerance):
    """The values that differ, numbers by more than the tolerance."""

    def agree(a, b):
        numbers = type(a) in (int, float) and type(b) in (int, float)
        return math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) if numbers else a == b

    pairs = {path: (found.get(path), expected.get(path)) for path in found.keys() | expected.keys()}
    return {path: pair for path, pair in pairs.items() if not agree(*pair)}
