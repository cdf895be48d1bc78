"""A run's record as the few lines that go to standard output, and `mlspark show`."""

import json
from pathlib import Path
from typing import Any

from tabulate import tabulate

from mlspark.batch.outputs.layout import FAILED, format_history_name
from mlspark.errors import InputError

_MAX_LISTED_COLUMNS = 30
_MAX_LISTED_CHANGES = 5


def format_summary(record: dict[str, Any]) -> str:
    if record["status"] == "planned":
        return _format_plan(record)
    if record["status"] != "succeeded":
        return f"{record['job']} did not finish: {record.get('error', 'it was stopped')}"
    tables = (name if rows is None else f"{name} ({rows:,} rows)" for name, rows in record["outputs"].items())
    lines = [
        f"{record['job']} wrote {record['options']['output']} in {record['seconds']:.1f} s: {', '.join(tables)}",
        "rows: " + ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in record["rows"].items()),
    ]
    if metrics := _format_metrics(record["metrics"]):
        lines.append("metrics: " + ", ".join(metrics))
    if comparison := record.get("comparison"):
        lines.append(f"since the previous run: {_format_changes(comparison)}")
    lines += map(_strip_control_characters, record["notes"])
    if preview := record.get("preview"):
        rows = [list(map(_strip_control_characters, row)) for row in preview["rows"]]
        lines += [
            "",
            f"{preview['table']}:",
            tabulate(rows, list(map(_strip_control_characters, preview["columns"])), disable_numparse=True),
        ]
    return "\n".join(lines)


def format_stored_runs(directory: Path) -> str:
    """Describe the run that wrote a local directory, and a later one that failed."""
    directory = directory.resolve()
    records = filter(
        None, map(_read_record, (directory, directory.with_name(format_history_name(directory.name)) / FAILED))
    )
    parts = [
        "\n".join(
            [
                f"{record.get('finished', '')} {record['status']}",
                *map(_strip_control_characters, record.get("warnings", ())),
                format_summary(record),
            ]
        )
        for record in records
    ]
    if not parts:
        raise InputError(f"{directory} holds no run.json: give the local output directory of a job.")
    return "\n\n".join(parts)


def _format_metrics(metrics: dict[str, Any]) -> list[str]:
    """Format each numeric metric, followed by its baseline if it has one."""
    values = {name: _format_number(value) for name, value in metrics.items() if isinstance(value, int | float)}
    baselines = {name: values.pop(f"baseline_{name}") for name in list(values) if f"baseline_{name}" in values}
    return [
        f"{name} {value} (baseline {baselines[name]})" if name in baselines else f"{name} {value}"
        for name, value in values.items()
    ]


def _read_record(directory: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((directory / "run.json").read_bytes())
    except OSError, ValueError:
        return None
    return record if isinstance(record, dict) and {"job", "status"} <= record.keys() else None


def _format_changes(comparison: dict[str, Any]) -> str:
    pairs = {f"rows {name}": pair for name, pair in comparison["rows"].items() if name == "read"} | comparison[
        "metrics"
    ]
    changes = [
        f"{name} {_format_number(pair['previous'])} -> {_format_number(pair['current'])}"
        for name, pair in pairs.items()
        if pair["change"] and not name.startswith("baseline_")
    ][:_MAX_LISTED_CHANGES]
    if (rules := comparison.get("rules")) and (rules["added"] or rules["removed"]):
        changes.append(f"{rules['added']:,} rules added and {rules['removed']:,} removed")
    if (overlap := comparison.get("recommendations", {}).get("overlap")) is not None:
        changes.append(f"the lists overlap by {overlap:.1%}")
    return ", ".join(changes) or "the same rows read and metrics"


def _format_plan(record: dict[str, Any]) -> str:
    options, columns = record["options"], [f"{name} {data_type}" for name, data_type in record["columns"].items()]
    explicit_options = (
        f"{flag} {options[flag[2:].replace('-', '_')]}" for flag in record["explicit_flags"] if flag != "--dry-run"
    )
    lines = [
        f"{record['job']} would write {options['output']}. Its options, paths and columns are in order.",
        *(
            f"reads: {', '.join(read['paths'])} ({read['files']:,} files, {read['bytes']:,} bytes)"
            for read in record["inputs"]
        ),
        f"columns: {', '.join(columns[:_MAX_LISTED_COLUMNS])}" + ", …" * (len(columns) > _MAX_LISTED_COLUMNS),
        f"options: {', '.join(explicit_options)}",
        *record["notes"],
    ]
    return "\n".join(map(_strip_control_characters, lines))


def _strip_control_characters(text: str) -> str:
    """Replace control characters, so that data cannot inject terminal escape sequences."""
    return "".join(" " if ord(character) < 32 or 127 <= ord(character) < 160 else character for character in text)


def _format_number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
