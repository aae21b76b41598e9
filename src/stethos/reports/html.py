"""A report as one offline HTML file, and as a notebook cell."""

from html import escape
from pathlib import Path

from stethos.reports.blocks import Report, multi_line, one_line, value_and_interval
from stethos.reports.folder import PAGE_SIGNATURE
from stethos.store.cache import remembered
from stethos.store.keys import digest

_PAGE_FILES = Path(__file__).with_name("page")


def page(report: Report) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE_FILES),
        autoescape=True,
        finalize=lambda value: multi_line(value) if type(value) is str else value,  # not markup
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html").render(
        report=report,
        blocks=[(type(block).__name__, block) for block in report.blocks_for("page")],
        value_and_interval=value_and_interval,
        signature=PAGE_SIGNATURE,
        vega=_vega(),
    )


def notebook_view(report: Report) -> str:
    """The page in a frame of its own, so that it shares no style or script with the notebook."""
    return (
        f'<iframe title="{escape(one_line(report.title))}" srcdoc="{escape(page(report))}" '
        'style="width: 100%; height: 720px; border: 0; background: white"></iframe>'
    )


def _vega() -> str:
    """The script that draws charts. Bundling it takes over a second, so it is kept on disk."""
    import vl_convert

    key = digest(["vega", vl_convert.__version__])  # type: ignore[attr-defined]
    return remembered("scripts", key, vl_convert.javascript_bundle)  # type: ignore[arg-type]
