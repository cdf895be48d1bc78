"""`--require`: conditions on a run's metrics and row counts, whose bounds may refer to other values."""

import math
import numbers
import operator
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from mlspark.engine.progress import report_warning
from mlspark.errors import InputError

if TYPE_CHECKING:
    from mlspark.batch.comparison.previous_run import PreviousRun

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_NAME = r"[A-Za-z_][\w.]*"
_OPERAND = rf"(?:(?>\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|{_NAME})"
_CONDITION = re.compile(rf"({_NAME})\s*([<>=!]=|[<>=])\s*([-+]?{_OPERAND}(?:\s*[-+*]\s*{_OPERAND})*)")
_SIGNED_OPERAND = re.compile(rf"([-+*]?)\s*({_OPERAND})")
_ROW_COUNTS = ("rows.read", "rows.used", "rows.rejected")
_PREVIOUS, _BASELINE = "previous", "baseline"


class RequirementError(Exception):
    """The run finished, and its result is not good enough to publish."""


class Requirement(NamedTuple):
    name: str
    comparison: str
    bound_text: str
    # The bound as a sum of products. A factor is a number, `_PREVIOUS`, or the name of a value of this run.
    terms: list[list[float | str]]

    @property
    def operand_names(self) -> list[str]:
        return [factor for term in self.terms for factor in term if isinstance(factor, str)]

    def compute_bound(self, values: Mapping[str, float]) -> float:
        # In decimal, so that a count of 12 meets 0.8*15.
        factors = ([values[factor] if isinstance(factor, str) else factor for factor in term] for term in self.terms)
        return float(sum(math.prod(Decimal(str(factor)) for factor in term) for term in factors))


def parse_requirements(conditions: Sequence[str] | None, metrics: Sequence[str]) -> list[Requirement]:
    return [_parse_condition(condition, (*metrics, *_ROW_COUNTS)) for condition in conditions or ()]


def enforce_requirements(
    requirements: Sequence[Requirement],
    metrics: Mapping[str, Any],
    rows: Mapping[str, int],
    previous: PreviousRun | None = None,
) -> None:
    """Raise `RequirementError` unless all hold. Without a `previous` run, skip those that need one, with a warning."""
    values, failures = _collect_values(metrics, rows), []
    for requirement in requirements:
        if failure := _find_failure(requirement, values, previous):
            failures.append(failure)
    if failures:
        raise RequirementError(f"Not published: {'; '.join(failures)}.")


def select_numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries whose value is a finite number."""
    return {name: value for name, value in values.items() if isinstance(value, numbers.Real) and math.isfinite(value)}


def _parse_condition(condition: str, known_names: Sequence[str]) -> Requirement:
    if not (parts := _CONDITION.fullmatch(condition)):
        raise InputError(
            f'--require {condition!r} is not of the form "NAME>=NUMBER", "NAME>=0.8*previous" or '
            '"NAME>=baseline+0.1". Quote it from the shell.'
        )
    name = _resolve_name(parts[1], known_names)
    terms: list[list[float | str]] = []
    for sign, operand in _SIGNED_OPERAND.findall(parts[3]):
        if sign != "*":
            terms.append([-1.0] if sign == "-" else [])
        terms[-1].append(_parse_operand(operand, name, known_names))
    return Requirement(name, parts[2], parts[3], terms)


def _parse_operand(operand: str, name: str, known_names: Sequence[str]) -> float | str:
    """Return a number, `_PREVIOUS`, or a value's name. `name` is the left side of the condition."""
    if not re.match(_NAME, operand):
        if not math.isfinite(number := float(operand)):
            raise InputError(f"--require has the number {operand}, which is too large.")
        return number
    if operand == _BASELINE:
        if f"baseline_{name}" not in known_names:
            names = [known for known in dict.fromkeys(known_names) if f"baseline_{known}" in known_names]
            raise InputError(
                f"--require: {name} has no baseline. In this job, these have one: {', '.join(names) or 'none'}."
            )
        return f"baseline_{name}"
    return operand if operand == _PREVIOUS else _resolve_name(operand, known_names)


def _resolve_name(text: str, known_names: Sequence[str]) -> str:
    if (name := text.removeprefix("metrics.")) not in known_names:
        raise InputError(f"--require names {name!r}. This job has: {', '.join(known_names)}.")
    return name


def _collect_values(metrics: Mapping[str, Any], rows: Mapping[str, int]) -> dict[str, float]:
    return select_numbers({**metrics, **{f"rows.{name}": count for name, count in rows.items()}})


def _find_failure(requirement: Requirement, values: Mapping[str, float], previous: PreviousRun | None) -> str | None:
    name, comparison, bound_text, _ = requirement
    condition = f"{comparison} {bound_text}"
    if name not in values:
        return f"{name} is not measured, and must be {condition}"
    if unmeasured := [other for other in requirement.operand_names if other != _PREVIOUS and other not in values]:
        return f"{name} must be {condition}, and {unmeasured[0]} is not measured"
    if _PREVIOUS in requirement.operand_names:
        if previous is None:
            report_warning('--require "%s %s" is not checked, since there is no previous run.', name, condition)
            return None
        if previous.problem:
            return f"{name} must be {condition}, and the previous run is unusable: {previous.problem.rstrip('.')}"
        previous_values = _collect_values(previous.record["metrics"], previous.record["rows"])
        if name not in previous_values:
            return f"{name} must be {condition}, and the run in {previous.directory.display_path} did not measure it"
        values = {**values, _PREVIOUS: previous_values[name]}
    bound = requirement.compute_bound(values)
    if _COMPARISONS[comparison](values[name], bound):
        return None
    return f"{name} is {values[name]}, and must be {condition}" + f" = {bound:.10g}" * bool(requirement.operand_names)
