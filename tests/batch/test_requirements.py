"""`--require` without Spark: its grammar, and its outcome for each state of the previous run."""

from types import SimpleNamespace

import pytest

from mlspark import InputError
from mlspark.batch.comparison.previous_run import PreviousRun
from mlspark.batch.requirements import RequirementError, enforce_requirements, parse_requirements
from mlspark.engine.run_metadata import record_run_metadata

NAMES = ("auc", "baseline_auc", "rmse", "mae", "rules")
METRICS = {"auc": 0.7, "baseline_auc": 0.5, "rmse": float("nan"), "rules": 4}
ROWS = {"read": 12, "used": 11, "rejected": 1}
DIRECTORY = SimpleNamespace(display_path="/out")
PREVIOUS = PreviousRun(DIRECTORY, {"rows": {"read": 15}, "metrics": {"auc": 0.8, "rules": None}})


def enforce_condition(condition, previous=PREVIOUS):
    enforce_requirements(parse_requirements([condition], NAMES), METRICS, ROWS, previous)


@pytest.mark.parametrize(
    "condition",
    [
        "rows.read>=0.8*previous",
        "rows.read == previous * .8",
        "auc>=previous-0.1",
        "metrics.auc=baseline+0.2",
        "auc>1.3*baseline_auc",
        "rows.rejected<=1e-1*rows.read",
        "rules=-2+2*3",
        "rows.read=2e+1-2*rules",
        "rules>-05",
    ],
)
def test_condition_holds(condition):
    enforce_condition(condition)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("rows.read>0.8*previous", r"rows.read is 12, and must be > 0.8\*previous = 12\.$"),
        ("auc>=baseline+0.25", r"auc is 0.7, and must be >= baseline\+0.25 = 0.75"),
        ("rmse!=1", "rmse is not measured"),
        ("auc>mae", "mae is not measured"),
        ("rules>previous", "the run in /out did not measure it"),
    ],
)
def test_condition_fails_with_its_values(condition, message):
    with pytest.raises(RequirementError, match=message):
        enforce_condition(condition)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("auc>=0.8previous", "not of the form"),
        ("auc>=previous+", "not of the form"),
        ("auc>=2**3", "not of the form"),
        ("auc>=abs(1)", "not of the form"),
        ("auc>=previus", "names 'previus'"),
        ("rules>baseline", "rules has no baseline. In this job, these have one: auc"),
        ("auc<1e999", "too large"),
    ],
)
def test_invalid_condition_is_refused(condition, message):
    with pytest.raises(InputError, match=message):
        parse_requirements([condition], NAMES)


def test_previous_is_skipped_with_a_warning_only_if_there_is_no_previous_run():
    with record_run_metadata() as metadata:
        enforce_condition("rows.read>=9*previous", None)
    assert metadata.warnings == ['--require "rows.read >= 9*previous" is not checked, since there is no previous run.']
    with pytest.raises(RequirementError, match="mae is not measured"):
        enforce_condition("mae<=previous", None)
    unusable = PreviousRun(DIRECTORY, {}, "/out cannot be read.")
    enforce_condition("rows.read>1", unusable)
    with pytest.raises(RequirementError, match="/out cannot be read"):
        enforce_condition("rows.read>=0*previous", unusable)
