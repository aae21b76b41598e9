"""Charts as SVG, PNG and PDF files."""

import re
from collections.abc import Iterable
from pathlib import Path

from stethos.errors import InputError
from stethos.reports.blocks import Chart, Report, one_line

FIGURE_FORMATS = ("svg", "png", "pdf")
# The prefix lets a folder be checked before the study has run and named its charts.
_FIGURE_FILE = re.compile(r"stethos-[a-z0-9-]+\.([a-z]+)")


def figure_formats(figures: str | Iterable[str]) -> list[str]:
    asked = [figures] if isinstance(figures, str) else figures
    formats = list(dict.fromkeys(str(name).lower() for name in asked))
    for name in formats:
        if name not in FIGURE_FORMATS:
            raise InputError(f"{name!r} is not a figure format; use {', '.join(FIGURE_FORMATS)}.")
    return formats


def is_figure(file_name: str, formats: Iterable[str] = FIGURE_FORMATS) -> bool:
    """Whether stethos might give this name to a figure in one of these formats."""
    match = _FIGURE_FILE.fullmatch(file_name)
    return match is not None and match[1] in formats


def formats_in(folder: Path) -> list[str]:
    """The formats in which a folder already has figures."""
    return [path.suffix[1:] for path in folder.iterdir() if is_figure(path.name)]


def figure_files(report: Report, formats: Iterable[str]) -> dict[str, bytes]:
    """Each chart in each format, by file name."""
    charts = [block for block in report.blocks if isinstance(block, Chart)]
    files = {}
    for chart in charts if formats else []:
        svg = _svg(chart)
        for kind in formats:
            name = f"stethos-{chart.name}.{kind}"
            if not is_figure(name):
                raise ValueError(f"A chart's name is letters, digits and hyphens: {chart.name!r}")
            files[name] = _converted(svg, kind)
    return files


def _svg(chart: Chart) -> str:
    import vl_convert

    title = chart.title
    if slider := chart.plot.slider:
        title += f" ({slider.name.lower()} {slider.stops[slider.start]})"
    heading = {"text": one_line(title), "anchor": "start", "fontSize": 14, "offset": 12}
    spec = chart.plot.spec | {"title": heading, "padding": 12}
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def _converted(svg: str, kind: str) -> bytes:
    import vl_convert

    if kind == "png":
        return vl_convert.svg_to_png(svg, ppi=216)  # 300 dpi across a page's text width
    return vl_convert.svg_to_pdf(svg) if kind == "pdf" else svg.encode()
