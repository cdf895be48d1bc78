"""The section types of a report. Rendering truncates each section's data to the limits below."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

MAX_DISPLAYED_ROWS = 25
MAX_DISPLAYED_POINTS = 1500
MAX_DISPLAYED_MATRIX_SIZE = 30


@dataclass(frozen=True)
class Headline:
    """A one-sentence result. The first is the page heading."""

    text: str


@dataclass(frozen=True)
class TableSection:
    title: str
    table: pa.Table
    note: str = ""


@dataclass(frozen=True)
class BarChart:
    title: str
    labels: Sequence[Any]
    values: Any
    note: str = ""


@dataclass(frozen=True)
class Heatmap:
    """A heatmap. `intensities`, in [-1, 1] and of the shape of `values`, set the colors; the default is `values`."""

    title: str
    row_labels: Sequence[Any]
    column_labels: Sequence[Any]
    values: np.ndarray
    note: str = ""
    intensities: np.ndarray | None = None


@dataclass(frozen=True)
class WordList:
    """One row of words for each (label, words) pair of `groups`."""

    title: str
    groups: Sequence[tuple[Any, Sequence[Any]]]
    note: str = ""


class DiagramNode(NamedTuple):
    text: str
    detail: str
    children: Sequence[DiagramNode] = ()


@dataclass(frozen=True)
class TreeDiagram:
    title: str
    root: DiagramNode
    note: str = ""


class Series(NamedTuple):
    """Style "marks" highlights points, and "guide" is a reference line. The legend omits a series without a `name`."""

    style: Literal["line", "steps", "points", "marks", "guide", "histogram"]
    x: Any
    y: Any = None
    name: Any = None


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    note: str = ""
    log_x: bool = False


Section = Headline | TableSection | BarChart | Heatmap | WordList | TreeDiagram | Chart
