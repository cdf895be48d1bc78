"""The reports of pca, svd and stats."""

from collections.abc import Iterator, Sequence

import numpy as np

from mlspark.batch.context import Run
from mlspark.numeric.matrices import to_dense
from mlspark.preprocessing.feature_columns import Features
from mlspark.report.sections import MAX_DISPLAYED_POINTS, Chart, Headline, Heatmap, Section, Series, TableSection
from mlspark.stat.description import Description

_MAX_LOADING_COUNT, _MAX_COMPONENT_COUNT = 20, 8


def describe_components(run: Run, names: Sequence[str], plots_loadings: bool) -> Iterator[Section]:
    components = run.tables["components"]
    fractions = components["explained"].to_numpy()
    total_name = "variance" if run.job_name == "pca" else "sum of squares"
    yield Headline(f"{len(fractions):,} of {len(names):,} dimensions hold {fractions.sum():.1%} of the {total_name}.")
    counts = np.arange(len(fractions)) + 1
    series = [
        Series("line", counts, 100 * np.cumsum(fractions), "together"),
        Series("line", counts, 100 * fractions, "the last alone"),
    ]
    yield Chart("Explained variance", "components", f"% of the {total_name}", series)
    if len(fractions) > 1:
        (sample,) = run.read_head("scores", MAX_DISPLAYED_POINTS, ["scores"]).combine_chunks().to_batches()
        scores = to_dense(Features(("scores",), is_packed=True).to_matrix(sample))
        points, note = Series("points", scores[:, 0], scores[:, 1]), f"{len(scores):,} of the rows."
        yield Chart("The first two components", "component 0", "component 1", [points], note)
    if plots_loadings:
        vectors = (
            components["vector"][:_MAX_COMPONENT_COUNT].combine_chunks().flatten().to_numpy().reshape(-1, len(names)).T
        )
        top_features = np.sort(np.argsort(-np.abs(vectors).max(axis=1))[:_MAX_LOADING_COUNT])
        note = "Each feature's weight in the first components."
        yield Heatmap(
            "Loadings",
            [names[index] for index in top_features],
            range(vectors.shape[1]),
            vectors[top_features].round(2) + 0,
            note,
        )


def describe_columns(description: Description) -> Iterator[Section]:
    nullable_count = np.count_nonzero(description.columns["nulls"].to_numpy())
    yield Headline(
        f"{description.row_count:,} rows of {len(description.columns):,} columns, "
        f"{nullable_count or 'none'} with missing values."
    )
    yield TableSection("Columns", description.columns)
    if description.correlation is not None and len(description.names) > 1:
        names, note = description.names, "Each pair is over the rows where both are known."
        yield Heatmap("Correlations", names, names, description.correlation.round(2) + 0, note)
