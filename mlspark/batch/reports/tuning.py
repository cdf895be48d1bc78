"""The report sections for `--tune`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mlspark.batch.options import format_flag_values, to_flag
from mlspark.batch.tuning.metrics import MINIMIZED_METRICS
from mlspark.report.sections import MAX_DISPLAYED_ROWS, Chart, Section, Series, TableSection

_MAX_LINE_COUNT = 8
# An axis is logarithmic if its values span more than this factor.
_MAX_LINEAR_RATIO = 20


def describe_trials(table: pa.Table, trials: Sequence[Mapping[str, Any]], metric: str) -> Iterator[Section]:
    is_minimized = metric in MINIMIZED_METRICS
    ranked = table.sort_by([(metric, "ascending" if is_minimized else "descending")])
    ranked = ranked.drop_columns("error") if table["error"].null_count == len(table) else ranked
    note = f"Scores on the validation rows, the {'lowest' if is_minimized else 'highest'} {metric} first."
    for start in range(0, len(ranked), MAX_DISPLAYED_ROWS):
        title = "Tuning trials" + ", continued" * bool(start)
        yield TableSection(title, ranked.slice(start, MAX_DISPLAYED_ROWS), note)
    numeric_names = [name for name in trials[0] if all(type(trial[name]) in (int, float) for trial in trials)]
    if numeric_names:
        x_name = max(numeric_names, key=lambda name: len({trial[name] for trial in trials}))
        yield from _plot_scores(trials, table[metric].to_pylist(), x_name, metric)


def _plot_scores(
    trials: Sequence[Mapping[str, Any]], scores: Sequence[float | None], x_name: str, metric: str
) -> Iterator[Section]:
    """Plot `scores` against the option `x_name`, with a line for each combination of the other options."""
    lines = defaultdict(list)
    for trial, score in zip(trials, scores, strict=True):
        if score is not None:
            label = format_flag_values({name: value for name, value in trial.items() if name != x_name})
            lines[label].append((trial[x_name], score))
    if len(lines) <= _MAX_LINE_COUNT and any(len(points) > 1 for points in lines.values()):
        series = []
        for label, points in lines.items():
            x, y = zip(*sorted(points), strict=True)
            series.append(Series("line", x, y, label or None))
        x_values = [trial[x_name] for trial in trials]
        is_logarithmic = 0 < min(x_values) * _MAX_LINEAR_RATIO < max(x_values)
        yield Chart(f"Validation {metric} by {to_flag(x_name)}", to_flag(x_name), metric, series, log_x=is_logarithmic)
