"""The report of a search for neighbours."""

from collections.abc import Iterator

from mlspark.batch.context import Run
from mlspark.report.sections import MAX_DISPLAYED_ROWS, Chart, Headline, Section, Series, TableSection


def describe_neighbors(run: Run) -> Iterator[Section]:
    yield Headline(f"{run.outputs['neighbors']:,} neighbours were found.")
    yield TableSection("The first rows", run.read_first_rows("neighbors", MAX_DISPLAYED_ROWS))
    distances = run.read_head("neighbors", 5000, ["distance"])["distance"]
    if len(distances) > MAX_DISPLAYED_ROWS:
        yield Chart("Distances", "distance", "neighbours", [Series("histogram", distances)], f"Of {len(distances):,}.")
