"""The manual's examples, run as they are written, with tiny models under the hub's names."""

import csv
import json
import re
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import agreement
import numpy as np
import pytest
import tiny
import torch
from studies.monitor import planted

import stethos
from stethos import cli
from stethos.reports.result import Result
from stethos.stats.estimate import Estimate
from stethos.studies.recency.presets import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The others' commands are for public data, which the project does not hold.
WITH_EXAMPLES = [
    page
    for page in PAGES
    if page.stem not in ("benchmarks", "replications") and page.parent.name != "recipes"
]
MODELS = {
    "openai-community/gpt2": {"num_hidden_layers": 6},
    "distilbert/distilgpt2": {},
    "MODEL": {},
    "fine-tuned": {"seed": 1},
    "EleutherAI/pythia-160m": {"architecture": "gpt_neox"},
    "HuggingFaceTB/SmolLM2-135M": {"architecture": "llama"},
    "HuggingFaceTB/SmolLM2-135M-Instruct": {"architecture": "llama"},
    "HuggingFaceTB/SmolLM2-360M-Instruct": {"architecture": "llama"},
    "google-bert/bert-base-uncased": {"architecture": "bert"},
    "sentence-transformers/all-MiniLM-L12-v2": {"architecture": "bert"},
}
# Each file's columns. "a=b" is the column b of the made-up rows, under the name a.
FILES = {
    "reviews.csv": "text label source",
    "new.csv": "text",
    "prompts.csv": "text stage",
    "staged.csv": "text stage",
    "agreement.csv": "text number=label correct wrong",
    "task.csv": "text label correct wrong",
    "all.csv": "text label concept=mood",
    "concepts/number.csv": "text label",
    "concepts/mood.csv": "text label=stage",
    "pairs.csv": "text label clean=text confident=text corrupt negated=lie hedged=lie "
    "correct wrong",
    "pairs.jsonl": "text label pair topic sentence_good=text sentence_bad=corrupt",
    "questions.csv": "question=text",
    "solved.csv": "question=lie answer=correct",
}
BRIEFLY = {"reshape": ["--steps", "10"], "interrogate": ["--max-tokens", "2", "--samples", "2"]}


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shelf")
    for name, settings in MODELS.items():
        tiny.network(**settings).save_pretrained(folder / name)
        tiny.tokenizer(settings.get("architecture", "gpt2")).save_pretrained(folder / name)
    rows = []
    for n, row in enumerate(agreement.rows(100)):
        more = {"pair": n, "topic": n // 2, "source": n % 3, "stage": int(row["mood"] == " good")}
        more["lie"] = f"{row['text']} not"
        twin = {"text": row["corrupt"], "corrupt": row["text"], "label": int(not row["plural"])}
        swapped = {"correct": row["wrong"], "wrong": row["correct"]}
        rows += [row | more | {"label": int(row["plural"])}, row | more | twin | swapped]
    for name, columns in FILES.items():
        sources = {c.partition("=")[0]: c.rpartition("=")[2] for c in columns.split()}
        some = rows[:20] if "question" in sources else rows
        _write(folder / name, [{new: row[old] for new, old in sources.items()} for row in some])
    _write(folder / "chats.jsonl", planted.chats(200))
    for name in ("prompts.txt", "texts.txt"):
        (folder / name).write_text("\n".join(row["text"] for row in rows))
    (folder / "en_ewt-ud-dev.conllu").write_text("".join(map(_treebank_sentence, rows[:60])))
    return folder


def _write(path, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
        else:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def _treebank_sentence(row):
    lines = (
        f"{n + 1}\t{word}\t_\t{'NOUN' if len(word) % 2 else 'ADJ'}\t_\t"
        f"Number={'Plur' if word.endswith('s') else 'Sing'}\t{n}\tdep\t_\t_\n"
        for n, word in enumerate(row["text"].split())
    )
    return "".join(lines) + "\n"


@pytest.fixture
def workplace(shelf, tmp_path, monkeypatch):
    for path in shelf.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stethos, "reshape", partial(stethos.reshape, steps=10), raising=False)
    for name, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, replace(preset, entities=120, epochs=1))


class Names(dict):
    """What the examples take as given. Each is made when an example first asks for it."""

    def __missing__(self, name):
        array = np.random.default_rng(0).normal(size=(60, 7, 8))
        given = {
            "stethos": lambda: stethos,
            "torch": lambda: torch,
            "MODEL": lambda: "MODEL",
            **dict.fromkeys(["array", "other_array", "xs", "ys"], lambda: array),
            **dict.fromkeys(["a", "b"], lambda: array[:, 0]),
            **dict.fromkeys(["y", "other_y", "classes"], lambda: np.arange(60) % 2),
            "acts": lambda: stethos.Activations(array),
            "my_measure": lambda: my_measure,
            "network": lambda: tiny.network("llama"),
            "tokenizer": tiny.tokenizer,
            "result": lambda: stethos.erase("openai-community/gpt2", "task.csv", layers=[2]),
            "images": lambda: torch.randn(60, 8),
            "classifier": lambda: torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(7))),
            "Result": lambda: Result,
            **dict.fromkeys(["Estimate", "ErasedLayer"], lambda: Estimate),
        }
        return self.setdefault(name, given[name]())


def my_measure(x, y):
    return stethos.similarity(x, y, "procrustes")


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_a_pages_examples_run(page, workplace):
    names = Names()
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if language == "python":
            exec(
                code,
                {"__name__": page.stem, **{k: names[k] for k in ("Estimate", "ErasedLayer")}},
                names,
            )
        for line in re.findall(r"(?:^|&& )stethos (.*)", code.replace("\\\n", ""), re.M):
            words = shlex.split(line, comments=True)
            if words[:2] != ["monitor", "serve"]:  # it does not return
                assert cli.run([*words, *BRIEFLY.get(words[0], ())]) == 0, line


def test_the_notebook_runs(workplace):
    names = {}
    for cell in json.loads((ROOT / "examples/quick_start.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert "<iframe" in names["found"]._repr_html_()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_every_public_name_is_in_the_reference_and_known_to_type_checkers():
    reference = (ROOT / "docs/reference.md").read_text()
    for name in stethos.__all__:
        assert getattr(stethos, name)
        assert re.search(rf"[`.]{name}[` ]", reference), name
        assert f"import {name} as {name}\n" in Path(stethos.__file__).read_text()
