"""What earlier versions saved still loads and works, and what later ones save is refused."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import stethos
from stethos import studies
from stethos.store.directions import load_fitted

FOLDERS = sorted(Path(__file__).with_name("fixtures").glob("format-*"))
RESULTS = sorted(path.parent for folder in FOLDERS for path in folder.glob("*/result.json"))
each_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def test_every_study_has_a_fixture():
    assert {stethos.load_result(folder).study for folder in RESULTS} == studies.WITH_RESULTS


@pytest.mark.parametrize("folder", RESULTS, ids=lambda folder: "/".join(folder.parts[-2:]))
def test_a_result_keeps_its_values_and_draws_its_report(folder, tmp_path):
    stored = json.loads((folder / "result.json").read_bytes())
    result = stethos.report(shutil.copytree(folder, tmp_path / "copy"))
    assert (tmp_path / "copy" / "report.html").exists()
    assert _holds(result.to_dict(), stored)


def _holds(found, stored):
    """Later versions may add fields."""
    if isinstance(stored, dict):
        return all(key in found and _holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(_holds, found, stored))
    return found == stored


@each_format
def test_a_monitor_gives_the_scores_that_it_gave(folder):
    texts = [row["text"] for row in json.loads((folder / "rows.json").read_bytes())]
    monitor = stethos.monitor.load(folder / "monitor-fit", folder / "model", device="cpu")
    expected = [row.score for row in stethos.load_result(folder / "monitor-score").rows]
    assert [row.score for row in monitor.score(texts)] == pytest.approx(expected, abs=1e-3)


@each_format
@pytest.mark.parametrize("file", ["erase/eraser.safetensors", "probe/direction.safetensors"])
def test_an_eraser_or_a_direction_still_edits_its_model(folder, file):
    model, ids = stethos.load(folder / "model", device="cpu"), torch.tensor([[0, 7, 9, 11]])
    with stethos.edit(model, erase=folder / file) as network:
        edited = network(ids).logits
    assert not torch.allclose(edited, model.network(ids).logits, atol=1e-3)


@each_format
def test_activations_are_those_of_their_model_and_rows(folder):
    stored = stethos.Activations.load(folder / "capture")
    fresh = stethos.capture(folder / "model", folder / "rows.json", layers=2, device="cpu")
    assert torch.allclose(stored.values, fresh.values, atol=1e-4)
    assert stored.origin.table.columns == fresh.origin.table.columns


@pytest.mark.parametrize(
    ("file", "load"),
    [
        ("probe/result.json", stethos.load_result),
        ("monitor-fit/monitor.json", stethos.monitor.load),
        ("erase/eraser.safetensors", load_fitted),
        ("probe/direction.safetensors", load_fitted),
        ("capture/activations.safetensors", stethos.Activations.load),
    ],
)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: re.sub(rb'(format\\?": )\d', rb"\g<1>9", data, count=1), "pgrade stethos"),
        (lambda data: data[:-20], "damaged|does not hold"),
    ],
    ids=["newer", "cut short"],
)
def test_a_newer_or_half_written_file_is_refused(tmp_path, file, load, spoil, message):
    (path := tmp_path / Path(file).name).write_bytes(spoil((FOLDERS[-1] / file).read_bytes()))
    with pytest.raises(stethos.InputError, match=message):
        load(path.parent)
