"""A record of the route by which each DataFrame's columns reach our tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlspark.engine.run_metadata import RouteName, RouteRecord, list_active_recorders, record_run_metadata


@contextmanager
def record_read_routes() -> Iterator[list[RouteRecord]]:
    """Yield a list that receives every route decision made inside the `with`, in any thread, as JSON-ready data."""
    with record_run_metadata() as metadata:
        yield metadata.routes


def report_route(route: RouteName, reason: str, columns: Sequence[str]) -> None:
    for metadata in list_active_recorders():
        metadata.routes.append(RouteRecord(route=route, reason=reason, columns=list(columns)))
