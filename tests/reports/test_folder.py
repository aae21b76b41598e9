import json
import shutil
from pathlib import Path

import pytest
from reports.made_up import probe_result

from stethos.errors import InputError
from stethos.reports.folder import FORMAT, LEDGER, check_folder, read_result, write_folder
from stethos.studies.probe.result import ProbeResult

FIGURE = "stethos-layers.svg"


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_a_saved_result_reads_back_and_renders_the_same_page(tmp_path):
    result = probe_result(full=True)
    first = result.save(tmp_path / "runs" / "first")
    assert names(first) == {"result.json", "report.html"}
    assert read_result(first) == read_result(first / "result.json") == result.to_dict()
    second = ProbeResult.model_validate(read_result(first)).save(tmp_path / "second")
    assert (first / "report.html").read_bytes() == (second / "report.html").read_bytes()


def test_a_second_run_replaces_the_first_even_in_a_copy(tmp_path):
    probe_result().save(tmp_path / "first")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    probe_result(rows=7).save(copy)
    assert read_result(copy)["rows"] == 7


@pytest.mark.parametrize("name", ["result.json", "report.html", FIGURE, LEDGER])
@pytest.mark.parametrize("content", ["mine", '{"format": 1}', "[]", ""])
def test_a_file_of_the_users_is_refused_before_anything_is_written(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        check_folder(tmp_path, ["svg"])
    with pytest.raises(InputError, match=name):
        write_folder(tmp_path, {"result.json": b"", "report.html": b"", FIGURE: b""})
    assert names(tmp_path) == {name}
    assert (tmp_path / name).read_text() == content


def test_a_link_is_not_replaced(tmp_path):
    (tmp_path / "report.html").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"report\.html"):
        probe_result().save(tmp_path)


def test_only_our_own_stale_figures_are_removed(tmp_path):
    write_folder(tmp_path, {FIGURE: b"a", "stethos-edited.svg": b"b", "probe.safetensors": b"c"})
    (tmp_path / "stethos-edited.svg").write_text("made prettier")
    shutil.copy(tmp_path / FIGURE, tmp_path / "stethos-kept.svg")
    write_folder(tmp_path, {})
    assert names(tmp_path) == {
        "stethos-edited.svg",
        "stethos-kept.svg",
        "probe.safetensors",
        LEDGER,
    }
    write_folder(tmp_path, {"probe.safetensors": b"d"})
    with pytest.raises(InputError, match="stethos-edited"):
        check_folder(tmp_path, "svg")


def test_attachments_pass_through_the_same_guard(tmp_path):
    class WithTensors(ProbeResult):
        def attachments(self):
            return {"probe.safetensors": b"weights"}

    result = WithTensors.model_validate(probe_result().to_dict())
    result.save(tmp_path)
    result.save(tmp_path)
    assert (tmp_path / "probe.safetensors").read_bytes() == b"weights"
    (tmp_path / "probe.safetensors").write_text("mine")
    with pytest.raises(InputError, match="safetensors"):
        result.save(tmp_path)


def test_a_failed_save_leaves_whole_files_and_can_be_repeated(tmp_path, monkeypatch):
    write_folder(tmp_path, {FIGURE: b"old", "stethos-b.svg": b"old"})
    replace = Path.replace

    def fail_on_the_second(draft, target):
        if target.name == "stethos-b.svg":
            raise OSError(28, "No space left on device")
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_the_second)
        with pytest.raises(InputError, match="No space left"):
            write_folder(tmp_path, {FIGURE: b"new", "stethos-b.svg": b"new"})
    assert names(tmp_path) == {FIGURE, "stethos-b.svg", LEDGER}
    assert (tmp_path / "stethos-b.svg").read_bytes() == b"old"
    write_folder(tmp_path, {})
    assert names(tmp_path) == set()


def test_checking_creates_nothing(tmp_path):
    check_folder(tmp_path / "new" / "run", ["SVG", "pdf"])
    assert names(tmp_path) == set()


def test_a_bad_folder_or_format_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", tmp_path / "file" / "run", "", tmp_path / ("x" * 999)):
        with pytest.raises(InputError):
            check_folder(folder)
    with pytest.raises(InputError, match=r"'gif'.*svg, png, pdf"):
        check_folder(tmp_path, ["gif"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no"),
        (json.dumps({"format": FORMAT + 1}).encode(), "upgrade stethos"),
        (b'{"format": 1, "study": "pro', "damaged"),
        (b'{"format": 1}', "damaged"),
        (b"\xff\xfe\xfa", "damaged"),
        (b"[" * 100_000, "damaged"),
    ],
    ids=["missing", "newer", "cut short", "incomplete", "binary", "deep"],
)
def test_an_unreadable_result_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "result.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_result(tmp_path)
