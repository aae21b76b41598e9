"""The plots that only a map needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stethos.reports.blocks import Plot, one_line
from stethos.reports.charts import (
    COLOURS,
    GREY,
    INK,
    Spec,
    _bounds,
    _labels,
    _layer,
    _position,
    _quantity,
    _spec,
    _tip,
)
from stethos.stats.estimate import Estimate

_SHADES = ("#0072b2", "#e69f00")


def shaded(plot: Plot, spans: Sequence[tuple[int, int]]) -> Plot:
    """Curves over layers, with each span of layers in a shade other than its neighbours'."""
    least, most = spans[0][0], spans[-1][1]
    data = [
        {"x": max(start - 0.5, least), "end": min(end + 0.5, most), "shade": _SHADES[k % 2]}
        for k, (start, end) in enumerate(spans)
    ]
    layers = plot.spec["layer"]
    encoding = {
        "x": layers[-1]["encoding"]["x"],
        "x2": {"field": "end"},
        "fill": {"field": "shade", "scale": None},
    }
    shades = _layer(data, "rect", encoding, opacity=0.07)
    return replace(plot, spec=plot.spec | {"layer": [shades, *layers]})


def route(points: Sequence[tuple[int, float, float]], named: Mapping[int, str]) -> Plot:
    """Layers joined in order, on axes of one scale. Those that are `named` stand out."""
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
