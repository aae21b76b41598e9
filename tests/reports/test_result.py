import io
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from reports.made_up import HOSTILE, TAGS, hostile_result, probe_result
from rich.console import Console

from stethos.notices import printable
from stethos.reports.blocks import Chart, KeyFigures, Paragraph, Table
from stethos.reports.charts import Curve, curves
from stethos.reports.folder import read_result
from stethos.reports.result import Result
from stethos.reports.terminal import show


def printed(result, **console):
    file = io.StringIO()
    show(result, Console(file=file, width=80, **console))
    return file.getvalue()


def svg_text(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())


def test_a_new_study_needs_only_its_blocks(tmp_path):
    class Count(Result):
        def blocks(self):
            yield KeyFigures({"Total": 1200, "Absent": None})
            yield Paragraph("For the page alone.")
            yield Table("Parts", {"Part": ["a"], "Share": [0.25], "Empty": [None]}, shown="both")
            yield Table("No rows", {"Part": []}, shown="both")
            plot = curves([0, 1], [Curve("Share", [0.1, 0.2])], x_title="Step", y_title="Share")
            yield Chart("share", "Share by step", plot, "Higher is more.")

    result = Count.model_validate(probe_result().to_dict() | {"study": "count"})
    result.save(tmp_path, figures="svg")
    page, terminal = (tmp_path / "report.html").read_text("utf-8"), printed(result)
    content = page[page.index("<main>") : page.index("</main>")]
    for view in (content, terminal):
        assert all(text in view for text in ("1,200", "Parts", "0.25"))
        assert not any(text in view for text in ("Absent", "Empty", "No rows"))
    assert "For the page alone." in content
    assert "For the page alone." not in terminal
    assert "Share by step" in svg_text(tmp_path / "stethos-share.svg")


def test_the_frame_has_a_row_for_each_layer():
    result = probe_result()
    frame = result.to_frame()
    assert list(frame.layer) == list(range(13))
    assert frame.accuracy_low[8] == result.layers[8].accuracy.low
    assert list(frame.accuracy.isna()) == list(~frame.defined)
    assert "r2" not in frame
    assert "r2" in probe_result(classes=()).to_frame()


def test_the_repr_is_one_line():
    result = probe_result()
    assert repr(result) == f"<ProbeResult encoded: {result.verdict.text}>"


def test_the_terminal_has_the_verdict_first_and_stays_short():
    result = probe_result(TAGS.split(), layers=81, points=17)
    lines = printed(result).splitlines()
    assert lines[0] == f"encoded: {result.verdict.text}"
    assert len(lines) < 40
    assert any(line.split()[:2] == [str(result.best_layer), "best"] for line in lines)
    assert any(line.split()[:2] == ["0", "undefined"] for line in lines)
    assert lines[-1] == f"Note: {result.notes[0]}"


def test_the_terminal_names_an_inversion_and_shared_rows():
    text = " ".join(printed(probe_result(full=True)).split())
    assert "inverted; 1 text and 40 groups also trained on" in text


def test_text_cannot_drive_the_terminal():
    text = printed(hostile_result(), force_terminal=True)
    assert printable(HOSTILE) in text
    assert not any(code in text for code in ("\x1b[2J", "\x1b[31m", "\u202e"))


def test_half_an_emoji_is_saved_and_shown(tmp_path):
    broken = json.loads('"cut \\ud83d"')
    result = probe_result((broken, "whole"), notes=[broken])
    result.save(tmp_path, figures="svg")
    assert read_result(tmp_path)["notes"] == [broken]
    assert r"cut \ud83d" in printed(result)


def test_every_chart_exports_in_every_format(tmp_path):
    probe_result(full=True).save(tmp_path, figures=["svg", "png", "pdf"])
    charts = ["layers", "examples", "selectivity", "compression", "heads", "transfer"]
    for chart in [*charts, "learning-curve"]:
        for kind, start in {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF"}.items():
            assert (tmp_path / f"stethos-{chart}.{kind}").read_bytes().startswith(start)
    layers = svg_text(tmp_path / "stethos-layers.svg")
    assert all(word in layers for word in ("Layer", "undefined", "Control", "bag of words"))
    assert "layer 8" in svg_text(tmp_path / "stethos-examples.svg")


def test_text_stays_text_in_a_figure(tmp_path):
    hostile_result().save(tmp_path, figures=["svg"])
    assert printable(HOSTILE) in svg_text(tmp_path / "stethos-examples.svg")


@pytest.mark.parametrize("cache", ["damaged", "unusable"])
def test_the_page_is_whole_without_a_good_cache(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("STETHOS_CACHE", str(tmp_path / "cache"))
    expected = probe_result()._repr_html_()
    (script,) = (tmp_path / "cache" / "scripts").iterdir()
    script.write_bytes(script.read_bytes()[:1000])
    if cache == "unusable":
        monkeypatch.setenv("STETHOS_CACHE", str(script))
    assert probe_result()._repr_html_() == expected


def test_saving_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from made_up import probe_result; probe_result().save(sys.argv[1]); "
        "print({'torch', 'pandas', 'scipy', 'transformers'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path]
    assert subprocess.check_output(command, cwd=Path(__file__).parent, text=True) == "set()\n"
