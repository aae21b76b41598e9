"""The plots that studies share, as Vega-Lite specifications.

They are plain dicts, since importing Altair takes longer than writing a whole report. Users' text
enters only as data, never as a field name or in an expression: categories are numbered, and their
names are looked up in a parameter. Each mark's tooltip is the text in its `tip` field.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, TypeVar

from stethos.reports.blocks import Plot, Slider, clipped, multi_line, one_line, written
from stethos.stats.estimate import Estimate

Spec = dict[str, Any]
Value = Estimate | float | None
T = TypeVar("T")

# Okabe and Ito's palette for colour-blind readers, less its yellow, which is faint on white.
# Seven colours against six shapes give 42 different marks.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#222222")
SHAPES = ("circle", "triangle-up", "square", "diamond", "cross", "triangle-down")
DASHES = ([7, 4], [2, 3], [9, 3, 2, 3], [12, 4])
INK, GREY, FAINT = "#1f2933", "#66707a", "#e7eaee"
WIDTH = 640  # of an exported figure; on the page, a plot takes the width it is given

_FONT = "Helvetica, Arial, Liberation Sans, sans-serif"
_LETTERING = {"labelFontSize": 12, "titleFontSize": 12, "labelColor": INK, "titleColor": INK}
_STYLE = {
    "font": _FONT,
    "aria": False,  # Vega-Lite would build each mark's description as an expression of titles
    "view": {"stroke": None},
    "axis": {
        **_LETTERING,
        "titleFontWeight": "normal",
        "titlePadding": 10,
        "domainColor": "#b6bec7",
        "tickColor": "#b6bec7",
        "gridColor": "#eef0f3",
    },
    "legend": {**_LETTERING, "titleFontWeight": "normal", "orient": "top", "offset": 20},
    "text": {"fontSize": 11, "color": GREY},
}


@dataclass(frozen=True)
class Curve:
    """One value for each x. An estimate is drawn with its band; None leaves a gap."""

    name: str
    values: Sequence[Value]
    control: bool = False  # drawn in grey


def curves(
    xs: Sequence[float],
    lines: Sequence[Curve],
    *,
    x_title: str,
    y_title: str,
    levels: Mapping[str, Value] | None = None,
    marks: Mapping[str, float] | None = None,
    spans: Sequence[tuple[int, int]] = (),
    log_x: bool = False,
    from_zero: bool = False,
) -> Plot:
    """Curves over layers, or any other x, with named horizontal `levels` and vertical `marks`.

    `spans` are ranges of layers, shaded in turn. An x at which no curve has a value is marked as
    undefined.
    """
    known_levels = {name: level for name, level in (levels or {}).items() if level is not None}
    names = [line.name for line in lines] + list(known_levels)
    palette = cycle(COLOURS)
    colours = [GREY if line.control else next(palette) for line in lines]
    colours += islice(palette, len(known_levels))
    dashes = [[1, 0]] * len(lines) + _repeated(DASHES, len(known_levels))

    points = [
        {"x": x, "key": key, "colour": colours[key], **_bounds(value)}
        | {"tip": _tip(f"{x_title} {written(x)}", line.name, value)}
        for key, line in reversed(list(enumerate(lines)))  # the first is drawn last, on top
        for x, value in zip(xs, line.values, strict=True)
    ]
    rules = [
        {"key": key, **_bounds(level), "tip": _tip("", name, level)}
        for key, (name, level) in enumerate(known_levels.items(), len(lines))
    ]
    gaps = [{"x": x} for i, x in enumerate(xs) if all(line.values[i] is None for line in lines)]
    flags = [{"x": x, "name": one_line(name)} for name, x in (marks or {}).items()]
    shades = [
        {"x": max(start - 0.5, min(xs)), "end": min(end + 0.5, max(xs)), "colour": COLOURS[k % 2]}
        for k, (start, end) in enumerate(spans)
    ]

    x = _quantity("x", x_title, nice=False, padding=14)
    if log_x:
        x["scale"] = {"type": "log", "nice": False, "padding": 14}
    x["axis"] = {"grid": False, "labelOverlap": True, "labelSeparation": 6, "labelFlush": False}
    if (log_x or len(xs) <= 16) and all(x == _short(x) for x in xs):  # measured xs make poor ticks
        x["axis"] |= {"values": list(xs), "format": ",~r"}
    elif log_x:
        x["axis"]["format"] = ",~r"
    y = _quantity("value", y_title, nice=False, padding=12, zero=from_zero)
    y["axis"] = {"tickCount": 6}
    legend = _legend(names, symbolType="stroke", symbolStrokeWidth=2.5, symbolSize=500)
    guide = legend if len(names) > 1 else None
    stroke = {"y": y, "color": _category(colours, guide), "strokeDash": _category(dashes, guide)}
    band = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}}
    fill = {"fill": {"field": "colour", "scale": None}}  # with no scale, it stays off the legend
    dot = 36 if len(xs) <= 33 else 12
    gap_width = {"expr": f"min(16, width / {len(xs)})"}
    top: Spec = {"y": {"value": 0}}
    layers = [
        _layer(shades, "rect", {"x": x, "x2": {"field": "end"}} | fill, opacity=0.07),
        _layer(gaps, "rule", {"x": x}, color=FAINT, strokeWidth=gap_width),
        _layer(gaps, "text", {"x": x, **top}, text="undefined", angle=270, align="right", dx=-6),
        _layer(flags, "rule", {"x": x}, color="#b6bec7"),
        _layer(flags, "text", {"x": x, **top, "text": {"field": "name"}}, dy=-7),
        _layer(points, "area", band | fill, opacity=0.16),
        _layer(rules, "rule", stroke, strokeWidth=1.75),
        _layer(points, "line", {"x": x, **stroke}, strokeWidth=2),
        _layer(points, "circle", {"x": x, "y": y} | fill, size=dot, opacity=1),
        # Unseen and large, so that a point is easy to hover over.
        _layer(points, "circle", {"x": x, "y": y}, size=300, opacity=0),
    ]
    if len(xs) - len(gaps) == 1:  # a band needs two points
        layers.append(_layer(points, "rule", band, color=GREY))
    return Plot(_spec(layers, height=280, names=_labels(names)))


def heat_map(
    cells: Sequence[Sequence[Value]],
    *,
    rows: Sequence[str],
    columns: Sequence[str],
    row_title: str,
    column_title: str,
    value_title: str,
    diverging: tuple[float, float] | None = None,
    limits: tuple[float, float] | None = None,
) -> Plot:
    """A matrix in colour, over the range of its values or else over `limits`.

    With `diverging`, that range is shown in two hues that meet halfway.
    """
    data = [
        {
            "row": i,
            "column": j,
            **_bounds(value),
            "tip": _tip(f"{row_title} {row}\n{column_title} {column}", value_title, value),
        }
        for i, (row, values) in enumerate(zip(rows, cells, strict=True))
        for j, (column, value) in enumerate(zip(columns, values, strict=True))
    ]
    known = [cell for cell in data if cell["value"] is not None]
    missing = [cell for cell in data if cell["value"] is None]

    x = _position("column", column_title, len(columns))
    longest = max(map(len, columns))
    needed = 0 if longest <= 4 else 7 * longest * len(columns)  # pixels, roughly
    x["axis"]["labelAngle"] = {"expr": f"room * 0.7 > {needed} ? 0 : 320"}
    x["axis"]["labelAlign"] = {"expr": f"room * 0.7 > {needed} ? 'center' : 'right'"}
    place = {"x": x, "y": _position("row", row_title, len(rows))}
    scale: Spec = {"scheme": "viridis"} | (
        {"domain": list(limits), "clamp": True} if limits else {}
    )
    if diverging:
        scale = {"range": ["#b34d00", "#f7f7f7", "#005a8f"], "interpolate": "lab", "clamp": True}
        scale["domain"] = [diverging[0], sum(diverging) / 2, diverging[1]]
    colour = _quantity("value", value_title, **scale)
    layers = [
        _layer(known, "rect", place | {"color": colour}),
        _layer(missing, "rect", place, color="white"),
        _layer(missing, "text", place, text="×"),
    ]
    if max(len(rows), len(columns)) <= 16:
        layers[0]["mark"] |= {"stroke": "white", "strokeWidth": 1.5}
        ink = {"expr": "luminance(scale('color', datum.value)) > 0.22 ? 'black' : 'white'"}
        fits = {"expr": "bandwidth('x') > 28 ? 1 : 0"}
        number = {"text": {"field": "value", "format": ".2f"}}
        layers.append(_layer(known, "text", place | number, color=ink, opacity=fits))
    spec = _spec(
        layers,
        height=min(44 * len(rows), max(320, 12 * len(rows)), 640),
        row_names=_labels(rows),
        column_names=_labels(columns),
    )
    return Plot(spec)


def scatter(
    frames: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    *,
    texts: Sequence[str],
    labels: Sequence[str] | Sequence[float],
    label_title: str,
    x_title: str,
    y_title: str,
    slider_title: str,
    start: str,
    classes: Iterable[str] = (),
) -> Plot:
    """The same points in several frames of (xs, ys), with a slider that opens at `start`.

    Points are coloured by label: by class, in the order of `classes`, or on a scale for numbers.
    """
    numeric = not any(isinstance(label, str) for label in labels)
    present = dict.fromkeys([] if numeric else map(str, labels))
    names = list(dict.fromkeys([name for name in classes if name in present]) | present)
    keys = {name: key for key, name in enumerate(names)}
    points = [
        {
            "xs": [_short(xs[i]) for xs, _ in frames.values()],
            "ys": [_short(ys[i]) for _, ys in frames.values()],
            "key": label if numeric else keys[str(label)],
            "tip": multi_line(f"{label_title}: {label:{'g' if numeric else ''}}\n{clipped(text)}"),
        }
        for i, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    encoding = {
        "x": _quantity("x", x_title, nice=False, padding=12) | {"axis": {"tickCount": 6}},
        "y": _quantity("y", y_title, nice=False, padding=12) | {"axis": {"tickCount": 5}},
    }
    dots = _layer(points, "point", encoding, filled=True, size=48, opacity=0.75)
    dots["name"] = "moving"  # the page's style sheet lets these glide from frame to frame
    dots["transform"] = [{"calculate": f"datum.{axis}s[step]", "as": axis} for axis in "xy"]
    if numeric:
        dots["encoding"]["color"] = _quantity("key", label_title, scheme="viridis")
    else:
        legend = _legend(names, symbolOpacity=1, symbolLimit=len(COLOURS) * len(SHAPES))
        dots["params"] = [
            {"name": "picked", "select": {"type": "point", "fields": ["key"]}, "bind": "legend"}
        ]
        dots["encoding"] |= {
            "color": _category(_repeated(COLOURS, len(names)), legend),
            "shape": _category(_repeated(SHAPES, len(names)), legend),
            "opacity": {"condition": {"param": "picked", "value": 0.75}, "value": 0.07},
        }
    slider = Slider(slider_title, list(frames), list(frames).index(start))
    return Plot(_spec([dots], height=380, names=_labels(names), step=slider.start), slider)


def route(points: Sequence[tuple[int, float, float]], *, named: Mapping[int, str]) -> Plot:
    """Points of (layer, x, y) joined in order, on axes of one scale. The `named` stand out."""
    data = [
        {"x": x, "y": y, "layer": layer, "tip": f"Layer {layer}"}
        | {"name": f"{layer} {named[layer]}" if layer in named else str(layer)}
        for layer, x, y in points
    ]
    reach = 1.25 * max(0.05, *(abs(value) for _, *place in points for value in place))
    place = {
        axis: _quantity(axis, title, domain=[-reach, reach], nice=False)
        | {"axis": {"tickCount": 5}}
        for axis, title in (("x", "First component"), ("y", "Second component"))
    }
    colour = {"color": _quantity("layer", "Layer", scheme="viridis") | {"legend": None}}
    every = 1 + len(points) // 17
    lettered = [p for k, p in enumerate(data) if k % every == 0 or p["layer"] in named]
    beside = {"dx": 12, "dy": -6, "align": "left", "color": INK}
    ringed = [point for point in data if point["layer"] in named]
    layers = [
        _layer(data, "line", place | {"order": {"field": "layer"}}, color="#b6bec7"),
        _layer(data, "circle", place | colour, size=80, opacity=1),
        _layer(ringed, "point", place, size=260, color=INK, strokeWidth=1.25),
        _layer(lettered, "text", place | {"text": {"field": "name"}}, **beside),
    ]
    return Plot(_spec(layers, height=380))


def intervals(
    rows: Mapping[str, Estimate], *, title: str, muted: Sequence[str], levels: Mapping[str, float]
) -> Plot:
    """An estimate on each line. The first stands out, and those that are `muted` are grey."""
    data: list[Spec] = [
        {"row": row, **_bounds(value), "tip": _tip("", name, value)}
        | {"colour": COLOURS[5] if row == 0 else GREY if name in muted else COLOURS[0]}
        for row, (name, value) in enumerate(rows.items())
    ]
    rules = [{"value": value, "name": one_line(name)} for name, value in levels.items()]
    x = _quantity("value", title, nice=False, padding=30) | {"axis": {"tickCount": 6}}
    y = _position("row", "", len(rows))
    y["axis"]["labelLimit"] = {"expr": "room / 2.2"}
    look = {"y": y, "color": {"field": "colour", "scale": None}}
    layers = [
        _layer(rules, "rule", {"x": x}, color=GREY, strokeDash=[4, 3]),
        _layer(rules, "text", {"x": x, "y": {"value": 0}, "text": {"field": "name"}}, dy=-7),
        _layer(data, "rule", look | {"x": x | {"field": "low"}, "x2": {"field": "high"}}, size=2),
        _layer(data, "circle", look | {"x": x}, size=90, opacity=1),
    ]
    return Plot(_spec(layers, height=30 * len(rows), row_names=_labels(rows)))


def _spec(layers: Sequence[Spec], *, height: int, **parameters: Any) -> Spec:
    parameters["room"] = WIDTH  # the whole width, axes included; the page sets it
    return {
        "width": WIDTH,
        "height": height,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "params": [{"name": name, "value": value} for name, value in parameters.items()],
        "layer": [layer for layer in layers if layer["data"]["values"]],
        "config": _STYLE,
    }


def _layer(data: Sequence[Spec], mark: str, encoding: Spec, **style: Any) -> Spec:
    if data and "tip" in data[0] and mark not in ("area", "line"):
        encoding = encoding | {"tooltip": {"field": "tip"}}
    return {"data": {"values": data}, "mark": {"type": mark, **style}, "encoding": encoding}


def _quantity(field: str, title: str, **scale: Any) -> Spec:
    scale = {"zero": False, **scale}
    return {"field": field, "type": "quantitative", "title": one_line(title), "scale": scale}


def _category(looks: Sequence[Any], legend: Spec | None) -> Spec:
    scale = {"domain": list(range(len(looks))), "range": looks}
    return {"field": "key", "type": "nominal", "scale": scale, "legend": legend}


def _position(field: str, title: str, count: int) -> Spec:
    return {
        "field": field,
        "type": "ordinal",
        "title": one_line(title),
        "scale": {"domain": list(range(count)), "padding": 0},
        "axis": {
            "labelExpr": f"{field}_names[datum.value]",
            "labelLimit": {"expr": "room / 4"},
            "labelOverlap": count > 16,
            "labelSeparation": 4,
            "labelPadding": 6,
            "ticks": False,
            "domain": False,
        },
    }


def _legend(names: Sequence[str], **style: Any) -> Spec:
    """A legend with as many columns as there is room for."""
    widths = [45 + 6 * min(len(name), 34) for name in names]  # pixels, roughly
    columns = f"room - 60 > {sum(widths)} ? {len(names)} : floor((room - 60) / {max(widths)})"
    return {
        "title": None,
        "labelExpr": "names[datum.value]",
        "labelLimit": 210,
        "columns": {"expr": f"max(1, {columns})"},
        "columnPadding": 16,
        "rowPadding": 4,
        **style,
    }


def _bounds(value: Value) -> Spec:
    if isinstance(value, Estimate):
        return value.model_dump()
    return {"value": value, "low": value, "high": value}


def _tip(place: str, name: str, value: Value) -> str:
    shown = "undefined" if value is None else written(value)
    return multi_line(f"{place}\n{name}: {shown}".lstrip())


def _labels(names: Iterable[str]) -> list[str]:
    return [one_line(name) for name in names]


def _repeated(looks: Sequence[T], count: int) -> list[T]:
    return list(islice(cycle(looks), count))


def _short(number: float) -> float:
    """Five digits place a point exactly enough, and keep the page small."""
    return float(f"{number:.5g}")
