"""Processor time and peak memory of the whole command, at one size and at ten times that.

python benchmarks/scale.py studies [--rows 1000]
python benchmarks/scale.py words TREEBANK.conllu [--model MODEL] [--layers 2]
python benchmarks/scale.py rows [--rows 100000]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import transformers

from stethos.data.read import read_table


def measured(*words):
    command = [sys.executable, "-m", "stethos", *map(str, words), "--json"]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryDirectory() as cache:
        child = subprocess.Popen(command, stdout=output, env=os.environ | {"STETHOS_CACHE": cache})
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        output.seek(0)
        result = json.load(output)
    print(
        f"{result['rows']:,} {result['unit']}s: {usage.ru_utime + usage.ru_stime:.0f} s, "
        f"{usage.ru_maxrss / 1e6:.2f} GB, accuracy {result['accuracy']['value']:.3f}",
        flush=True,
    )


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def words(given, folder):
    """Each further copy of a sentence starts with another number, so that all are distinct."""
    columns = read_table(given.data).columns
    sentences = list(zip(columns["form"], columns["upos"], strict=True))
    for copies in (1, 10):
        rows = (
            {"tokens": [str(copy), *forms], "tags": [None, *tags], "group": number}
            for copy in range(copies)
            for number, (forms, tags) in enumerate(sentences)
        )
        data = write(folder / "words.jsonl", rows)
        measured("probe", given.model, data, "--no-cache", "--layers", *given.layers)


def rows(given, folder):
    """A tiny random model, on random words with a label that depends on the last."""
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(folder)
    vocabulary = sorted(set(" ".join(read_table("example:cities").columns["text"]).split()))
    draw = random.Random(0)
    for count in (size := given.rows or 100_000, 10 * size):
        texts = (" ".join(draw.choices(vocabulary, k=5)) for _ in range(count))
        table = ({"text": text, "label": text[-1] in "aeiou"} for text in texts)
        measured("probe", folder, write(folder / "rows.jsonl", table))


def studies(given, folder):
    """The tests' tiny models. Each run is forked from this process, once it has run the study."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from jobs import COMMANDS, Jobs
    from processes import Command

    with redirect_stdout(sys.stderr):
        jobs, size = Jobs(folder), given.rows or 1000
    for study in given.only or COMMANDS:
        with redirect_stdout(sys.stderr):
            jobs.run(study, folder / study, "--no-cache", "--device", "cpu")
            runs = []
            for count in (size, 10 * size):
                words = [*jobs.words(study, count), "--out", folder / study]
                runs.append(Command(words, STETHOS_CACHE=jobs.new_cache()))
                if runs[-1].status():
                    sys.exit(f"{words} failed")
        times = " | ".join(f"{run.seconds:.1f} s" for run in runs)
        peaks = " | ".join(f"{run.peak_bytes / 1e9:.2f} GB" for run in runs)
        print(
            f"| `{study}` | {times} | {runs[1].seconds / runs[0].seconds:.1f} | {peaks} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["studies", "words", "rows"])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--layers", nargs="+", default=["2"])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L12-v2")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--only", nargs="+", help="some of the studies")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"studies": studies, "words": words, "rows": rows}[given.kind](given, Path(folder))
