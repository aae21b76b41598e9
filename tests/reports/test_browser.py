"""The report as a reader meets it: opened from a file, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from reports.made_up import HOSTILE, TAGS, hostile_result, probe_result

from stethos.notices import printable

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
POINTS = "#examples .moving_marks path"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """A page that fails its test on any warning, error, dialogue or request."""
    page = browser.new_page(viewport={"width": 1100, "height": 900}, reduced_motion="reduce")
    trouble, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert trouble == []
    assert requests == [page.url]
    page.close()


def open_report(page, result, folder):
    page.goto((result.save(folder) / "report.html").as_uri())
    expect(page.locator(".chart:not(.drawn)")).to_have_count(0, timeout=60_000)


def test_the_slider_moves_the_points(page, tmp_path):
    open_report(page, probe_result(), tmp_path)
    expect(page.locator("#examples output")).to_have_text("8")
    expect(page.locator(POINTS)).to_have_count(200)
    point = page.locator(POINTS).first
    at_best = point.get_attribute("transform")

    page.get_by_role("slider").press("Home")
    expect(page.locator("#examples output")).to_have_text("1")  # layer 0 is undefined
    expect(point).not_to_have_attribute("transform", at_best)
    page.get_by_role("slider").fill("7")
    expect(point).to_have_attribute("transform", at_best)


def test_hovering_shows_the_text(page, tmp_path):
    open_report(page, probe_result(), tmp_path)
    page.locator(POINTS).last.scroll_into_view_if_needed()
    page.locator(POINTS).last.hover()
    expect(page.get_by_role("tooltip")).to_have_text("sentiment: positive Review number 199.")
    page.mouse.move(0, 0)
    expect(page.get_by_role("tooltip")).to_be_hidden()


def test_the_legend_picks_out_a_class(page, tmp_path):
    open_report(page, probe_result(), tmp_path)
    page.locator("#examples .role-legend-label").first.click(force=True)
    expect(page.locator(f'{POINTS}[opacity="0.75"]')).to_have_count(100)


def test_an_undefined_layer_is_marked_and_not_drawn(page, tmp_path):
    open_report(page, probe_result(), tmp_path)
    expect(page.locator("#layers svg")).to_contain_text("undefined")
    expect(page.locator('#layers .mark-symbol.role-mark path[opacity="1"]')).to_have_count(2 * 12)


def test_text_stays_text(page, tmp_path):
    open_report(page, hostile_result(), tmp_path)
    shown = printable(HOSTILE)
    page.locator(POINTS).last.hover()
    for place in (".verdict", "li", "#tip", "#examples svg", "td[data-heading=Text]"):
        expect(page.locator(place).first).to_contain_text(shown)
    expect(page.locator("#examples .role-legend")).to_contain_text("__proto__")
    expect(page.locator("img")).to_have_count(0)
    assert page.title().startswith("Probing")


@pytest.mark.parametrize(
    "result",
    [
        probe_result(TAGS.split(), layers=81, full=True),
        probe_result(classes=(), full=True),
        probe_result(layers=1, baselines=[], mistakes=[]),
    ],
    ids=["17 classes and 81 layers", "numeric", "one layer"],
)
def test_everything_fits_a_window_that_narrows(page, tmp_path, result):
    open_report(page, result, tmp_path)
    page.set_viewport_size({"width": 360, "height": 700})
    for chart in page.locator(".plot").all():
        width = round(chart.bounding_box()["width"])
        expect(chart.locator("svg")).to_have_attribute("width", str(width), timeout=30_000)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("width", [390, 700, 1100])
def test_a_key_figure_stays_on_one_line(page, tmp_path, width):
    page.set_viewport_size({"width": width, "height": 700})
    open_report(page, probe_result(p_value=1e-5), tmp_path)
    figures = page.locator(".key-figures dd:not(:has(.interval))").all()
    assert "< 0.001" in [figure.inner_text() for figure in figures]
    assert len({round(figure.bounding_box()["height"]) for figure in figures}) == 1


def test_a_notebook_cell_grows_to_hold_the_report(page, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text('<meta charset="utf-8">' + hostile_result()._repr_html_(), "utf-8")
    page.goto(notebook.as_uri())
    cell = page.frame_locator("iframe")
    expect(cell.locator(".chart.drawn")).to_have_count(7, timeout=60_000)
    expect(cell.locator(".verdict")).to_contain_text(printable(HOSTILE))
    page.wait_for_function("document.querySelector('iframe').offsetHeight > 3000")
