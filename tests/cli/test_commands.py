import csv
import json
import os
import shlex
import subprocess
import sys

import pytest
import tiny

import stethos
from stethos.cli import run
from stethos.engine import loading

ROWS = [
    (f"{text}, café {('bad', 'good')[n % 2]}", ("no", "yes")[n % 2])
    for n, text in enumerate(tiny.sentences(40))
]


def write(path, rows=ROWS, header=("text", "label"), encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("model"))


@pytest.fixture
def command(capsys):
    def call(*words, status=0):
        capsys.readouterr()
        found, output = run([str(word) for word in words]), capsys.readouterr()
        assert found == status, output.err
        return output

    return call


def imports_torch(*words):
    script = (
        "import sys, stethos.cli; stethos.cli.run(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True)
    assert b"Traceback" not in done.stderr
    return bool(done.returncode)


def test_json_is_the_saved_result_and_the_command_in_it_repeats_the_run(model, tmp_path, command):
    data, out = write(tmp_path / "my data.csv"), tmp_path / "run"
    options = "--layers", "1", "-1", "--no-start-token", "--test", data, "--seed", "2"
    output = command("probe", model, data, *options, "--out", out, "--json")
    result = json.loads(output.out)
    assert result == json.loads((out / "result.json").read_text())
    assert [layer["layer"] for layer in result["layers"]] == [1, 3]
    assert "--text 'text', --label 'label'" in output.err
    again = shlex.split(stethos.load_result(out).report().command)[1:]
    assert json.loads(command(*again, "--json", "--no-cache").out)["accuracy"] == result["accuracy"]


def test_report_redraws_a_saved_result_and_keeps_its_figures(model, tmp_path, command):
    first = command(
        "probe", model, write(tmp_path / "a.csv"), "--out", tmp_path, "--figures", "svg"
    )
    (tmp_path / "report.html").unlink()
    assert command("report", tmp_path).out == first.out
    assert (tmp_path / "report.html").exists()
    assert list(tmp_path.glob("*.svg"))


@pytest.mark.parametrize(
    "saving",
    [
        {"delimiter": ";", "encoding": "cp1252"},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"encoding": "utf-8-sig", "header": (" Text", "LABEL ")},
        {"delimiter": "\t", "header": None},
        {"rows": [(text, f" {label.upper()}") for text, label in ROWS] + [(), ()]},
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_result(model, tmp_path, saving):
    clean = stethos.probe(model, write(tmp_path / "clean.csv"))
    assert stethos.probe(model, write(tmp_path / "saved.csv", **saving)).layers == clean.layers


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, ["--label", "lable"], "no column 'lable'. Set --label to one of"),
        (ROWS[::2], [], "Every label is 'no'"),
        (ROWS[:4], [], "too few rows"),
        ([*ROWS, ("", "no")], [], "text of row 42 of a.csv is empty"),
        ([*ROWS, ("cat " * 600, "no")], [], "row 42 of a.csv has"),
        (ROWS, ["--test", "missing.csv"], "Cannot read 'missing.csv'"),
        (ROWS, ["--pool", "max"], "--pool"),
        (ROWS, ["--lable", "label"], "--lable"),
        (ROWS, ["--figures", "png"], "Add --out"),
    ],
)
def test_bad_input_gets_one_line_before_the_weights_are_read(
    model, tmp_path, command, monkeypatch, rows, options, message
):
    monkeypatch.setattr(loading, "_read_weights", lambda *_: pytest.fail("read the weights"))
    output = command("probe", model, write(tmp_path / "a.csv", rows), *options, status=2)
    assert message in output.err.splitlines()[-1]
    assert output.out == ""


def test_a_file_that_is_not_ours_stops_the_run_and_is_kept(model, tmp_path, command):
    (tmp_path / "result.json").write_text("mine")
    output = command("probe", model, write(tmp_path / "a.csv"), "--out", tmp_path, status=2)
    assert "will not be replaced" in output.err
    assert (tmp_path / "result.json").read_text() == "mine"


def test_help_bad_input_and_a_repeated_run_need_no_torch(model, tmp_path, command):
    data = write(tmp_path / "a.csv")
    assert not imports_torch("probe", "--help")
    assert not imports_torch("probe", model, data, "--label", "lable")
    assert not imports_torch("probe", "./no/such/model", data)
    command("probe", model, data)
    assert not imports_torch("probe", model, data, "--out", tmp_path / "run")
    assert (tmp_path / "run" / "report.html").exists()


def test_a_changed_file_or_model_is_never_given_the_old_result(tmp_path, command):
    folder, data = tiny.saved(tmp_path / "model"), write(tmp_path / "a.csv")
    results = [command("probe", folder, data, "--json").out]
    assert "from the cache" in command("probe", folder, data).err
    stamp = data.stat()
    data.write_bytes(data.read_bytes().replace(b"bad", b"cat"))
    os.utime(data, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    results.append(command("probe", folder, data, "--json").out)
    tiny.saved(tmp_path / "model", seed=1)
    results.append(command("probe", folder, data, "--json").out)
    assert len(set(results)) == 3


def test_capture_then_probe_then_clear_the_cache(model, tmp_path, command):
    data = write(tmp_path / "a.csv")
    assert "Add --out" in command("capture", model, data, status=2).err
    assert "40 rows, 4 layers" in command("capture", model, data, "--out", tmp_path / "acts").out
    assert json.loads(command("probe", tmp_path / "acts", "--json").out)["rows"] == 40
    assert json.loads(command("cache", "--json").out)["contents"]["activations"]["files"] == 1
    assert "Freed" in command("cache", "--clear").out


def test_a_terminal_that_knows_only_ascii_still_gets_the_result(model, tmp_path, command):
    command("probe", model, write(tmp_path / "a.csv"), "--out", tmp_path)
    words = [sys.executable, "-m", "stethos", "report", tmp_path]
    shown = subprocess.check_output(words, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"\u201clabel\u201d" in shown
