"""What run.json records of the work: stages, inputs, read routes and warnings. Imports nothing heavy."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypedDict

type RouteName = Literal["direct", "ranged", "row_lookup", "spark"]

UNNAMED_STAGE = "between stages"


class RouteRecord(TypedDict):
    route: RouteName
    reason: str
    columns: list[str]


class StageRecord(NamedTuple):
    name: str
    # Seconds since `RunMetadata.start_time`.
    start_offset: float
    duration: float


@dataclass(eq=False)
class RunMetadata:
    start_time: float = field(default_factory=time.perf_counter)
    # In order of completion, so a nested stage precedes the stage that contains it.
    stages: list[StageRecord] = field(default_factory=list)
    inputs: list[dict[str, Any]] = field(default_factory=list)
    routes: list[RouteRecord] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def compute_stage_seconds(self) -> dict[str, float]:
        """Attribute each instant until now to the innermost stage, in order of time, or else to `UNNAMED_STAGE`."""
        spans = [(stage.start_offset, stage.start_offset + stage.duration, stage.name) for stage in self.stages]
        boundaries = {0.0, time.perf_counter() - self.start_time, *(offset for span in spans for offset in span[:2])}
        seconds = defaultdict[str, float](float)
        for start, end in pairwise(sorted(boundaries)):
            active = (span for span in spans if span[0] <= start < span[1])
            seconds[max(active, default=(0, 0, UNNAMED_STAGE))[2]] += end - start
        seconds[UNNAMED_STAGE] = seconds.pop(UNNAMED_STAGE, 0)
        return dict(seconds)


# Not a context variable: `CrossValidator` and jobs fit in threads, which would not inherit one.
_recorders: list[RunMetadata] = []
_pauses: list[None] = []


@contextmanager
def record_run_metadata() -> Iterator[RunMetadata]:
    """Yield the metadata of everything that is reported inside the `with`, in any thread. Needs no Spark session."""
    _recorders.append(metadata := RunMetadata())
    try:
        yield metadata
    finally:
        _recorders.remove(metadata)


@contextmanager
def pause_recording() -> Iterator[None]:
    _pauses.append(None)
    try:
        yield
    finally:
        _pauses.pop()


def list_active_recorders() -> list[RunMetadata]:
    return [] if _pauses else list(_recorders)


@contextmanager
def record_stage(name: str) -> Iterator[None]:
    """Record the `with` as a stage if it completes. With a Spark session, use `progress.track_stage`."""
    start_time = time.perf_counter()
    yield
    duration = time.perf_counter() - start_time
    for metadata in list_active_recorders():
        metadata.stages.append(StageRecord(name, start_time - metadata.start_time, duration))


def report_input(description: dict[str, Any]) -> None:
    for metadata in list_active_recorders():
        metadata.inputs.append(description)
