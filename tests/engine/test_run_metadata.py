from types import SimpleNamespace

from mlspark.engine import run_metadata
from mlspark.engine.progress import report_warning
from mlspark.engine.run_metadata import (
    UNNAMED_STAGE,
    RunMetadata,
    StageRecord,
    pause_recording,
    record_run_metadata,
    record_stage,
)


def test_stages_have_offsets_and_durations_without_a_spark_session(monkeypatch):
    with record_run_metadata() as metadata, monkeypatch.context() as patch:
        metadata.start_time = 100
        patch.setattr(run_metadata, "time", SimpleNamespace(perf_counter=iter([101, 103, 106, 110]).__next__))
        with record_stage("outer"), record_stage("inner"):
            pass
    assert metadata.stages == [("inner", 3, 3), ("outer", 1, 9)]


def test_warnings_are_recorded_only_while_recording_is_active():
    with record_run_metadata() as metadata:
        report_warning("%d rows", 3)
        with pause_recording():
            report_warning("paused")
        report_warning("100% literal")
    report_warning("closed")
    assert metadata.warnings == ["3 rows", "100% literal"]


def test_stage_seconds_account_for_every_instant_once(monkeypatch):
    stages = [StageRecord("inner", 3, 2), StageRecord("outer", 1, 6), StageRecord("inner", 8, 1)]
    monkeypatch.setattr(run_metadata, "time", SimpleNamespace(perf_counter=lambda: 112))
    seconds = RunMetadata(start_time=100, stages=stages).compute_stage_seconds()
    assert list(seconds.items()) == [("outer", 4), ("inner", 3), (UNNAMED_STAGE, 5)]
