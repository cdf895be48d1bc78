"""Rendering of charts as SVG. Text is not converted to paths, so the browser supplies the fonts."""

import io
import re
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from mlspark.report.formatting import format_value
from mlspark.report.sections import MAX_DISPLAYED_POINTS, Chart, Series

_COLORS = ("#2a6fbb", "#e07b1a", "#2f9e62", "#cf3f4b", "#8a5cc2", "#8c6446", "#d768ae", "#6f7782", "#a5a31c", "#17a5b8")
# A log axis with a smaller max / min ratio would have too few ticks.
_MIN_LOG_AXIS_RATIO = 30
_ANNOTATION_COLOR = "#1d232b"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mlspark",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff2",
}


def assign_colors(chart: Chart) -> list[str]:
    color_indices = np.cumsum([series.style not in ("marks", "guide") for series in chart.series]) - 1
    return [
        _ANNOTATION_COLOR if series.style in ("marks", "guide") else _COLORS[index % len(_COLORS)]
        for series, index in zip(chart.series, color_indices, strict=True)
    ]


def render_svg(chart: Chart) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # Matplotlib measures text in its own font, and warns of missing Chinese glyphs.
        warnings.simplefilter("ignore")
        figure = Figure(figsize=(7.2, 3.8))
        figure.subplots_adjust(left=0.13, right=0.97, top=0.97, bottom=0.14)
        axes = figure.add_subplot(xlabel=format_value(chart.x_label, 60), ylabel=format_value(chart.y_label, 40))
        point_count = sum(len(series.x) for series in chart.series if series.style == "points")
        for series, color in zip(chart.series, assign_colors(chart), strict=True):
            _draw_series(axes, series, color, -(-point_count // MAX_DISPLAYED_POINTS))
        if chart.log_x and axes.dataLim.x1 > _MIN_LOG_AXIS_RATIO * axes.dataLim.minposx:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            is_integer = all(np.asarray(series.x).dtype.kind in "iu" for series in chart.series)
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=is_integer, steps=[1, 2, 5, 10]))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        svg_buffer = io.StringIO()
        FigureCanvasSVG(figure).print_svg(svg_buffer, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return re.sub(r"^.*?(?=<svg)", "", svg_buffer.getvalue(), count=1, flags=re.DOTALL)


def _draw_series(axes: Axes, series: Series, color: str, stride: int) -> None:
    x, y = np.asarray(series.x, float), np.asarray(series.y, float)
    if series.style == "histogram":
        axes.hist(x[np.isfinite(x)], bins=30, color=color, histtype="stepfilled")
    elif series.style == "points":
        axes.plot(
            x[:: max(stride, 1)], y[:: max(stride, 1)], "o", color=color, markersize=3.5, alpha=0.5, markeredgewidth=0
        )
    elif series.style == "marks":
        axes.plot(x, y, "X", color=color, markersize=10, markeredgecolor="white")
    elif series.style == "steps":
        axes.plot(x, y, color=color, drawstyle="steps-pre")
    elif series.style == "guide":
        axes.plot(x, y, "--", color=color, linewidth=1)
    else:
        axes.plot(x, y, color=color, marker="o" if len(x) <= 25 else None, markersize=4)
