"""The report of kmeans and bisecting_kmeans."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from mlspark.batch.context import Run
from mlspark.batch.inputs.pipeline import Preparation
from mlspark.batch.outputs.top_terms import build_top_term_table
from mlspark.batch.reports.grouping import group_values
from mlspark.batch.reports.outlines import build_outline
from mlspark.clustering.model import ClusteringModel
from mlspark.distance.pairwise import normalize_rows
from mlspark.engine import frames
from mlspark.numeric.matrices import to_dense
from mlspark.numeric.moments import compute_moments, divide_or_zero
from mlspark.report.formatting import format_value
from mlspark.report.sections import (
    MAX_DISPLAYED_MATRIX_SIZE,
    MAX_DISPLAYED_POINTS,
    MAX_DISPLAYED_ROWS,
    BarChart,
    Chart,
    DiagramNode,
    Headline,
    Heatmap,
    Section,
    Series,
    TreeDiagram,
    WordList,
)

_MAX_COLOR_COUNT = 10
_AXIS_SAMPLE_SIZE = 30
_MAX_CENTER_COUNT, _MAX_FEATURE_COUNT = 200, 12


def describe_clusters(
    run: Run, model: ClusteringModel, preparation: Preparation, rows: DataFrame, function_words: bool
) -> Iterator[Section]:
    sizes = np.array(model.summary.clusterSizes)
    largest = np.argsort(-sizes, kind="stable")
    yield Headline(
        f"{sizes.sum():,} rows fall into {len(sizes):,} clusters, of {sizes.min():,} to {sizes.max():,} rows."
    )
    displayed = np.sort(largest[:_MAX_CENTER_COUNT])
    centers = model.get_center_matrix()[displayed]
    if preparation.vectorizer:
        deviations = centers[:MAX_DISPLAYED_ROWS] - np.average(centers, axis=0, weights=sizes[displayed]) * (
            len(displayed) > 1
        )
        terms = build_top_term_table(
            "cluster", pa.array(displayed), deviations, preparation.vectorizer.terms, _MAX_FEATURE_COUNT, function_words
        )
        note = "The terms that weigh most beyond their mean in all rows."
        yield WordList("What sets each cluster apart", group_values(terms, ["cluster"], "term"), note)
    yield _plot_projection(model, rows, centers)
    yield BarChart(
        "Sizes",
        [f"cluster {index}" for index in largest[:MAX_DISPLAYED_ROWS]],
        sizes[largest].tolist(),
        "The largest first.",
    )
    if not preparation.vectorizer:
        yield _plot_center_features(run, preparation, np.sort(largest[:MAX_DISPLAYED_MATRIX_SIZE]), sizes)
    if (candidates := run.tables.get("candidates")) is not None:
        chosen = candidates.filter(candidates["chosen"])
        for name, note in (("silhouette", "Higher means tighter clusters that lie further apart."), ("sse", "")):
            series = [
                Series("line", candidates["k"], candidates[name].to_numpy()),
                Series("marks", chosen["k"], chosen[name].to_numpy(), "chosen"),
            ]
            yield Chart(f"The {name} of each k", "k", name, series, note)
    if (nodes := run.tables.get("hierarchy")) is not None:
        yield TreeDiagram("The hierarchy", *build_outline(nodes.drop_columns("center"), _format_node))


def _plot_projection(model: ClusteringModel, rows: DataFrame, centers: np.ndarray) -> Chart:
    features = model.create_reader(rows).features
    (sample,) = frames.read_head(rows, features.names, MAX_DISPLAYED_POINTS).combine_chunks().to_batches()
    points = features.to_matrix(sample)
    points = normalize_rows(points) if model.is_spherical else points
    clusters, mean = model.cluster_ids[model.assigner.assign_rows(points).labels], centers.mean(axis=0)
    axes = _find_projection_axes(centers - mean, to_dense(points[:_AXIS_SAMPLE_SIZE]) - mean)
    x, y = (points @ axes - mean @ axes).T
    series = [
        Series("points", x[clusters == index], y[clusters == index], f"cluster {index}")
        for index in range(len(centers))
    ]
    if len(centers) > _MAX_COLOR_COUNT:
        # More colours could not be distinguished, so they repeat.
        series = [
            Series("points", x[clusters % _MAX_COLOR_COUNT == index], y[clusters % _MAX_COLOR_COUNT == index])
            for index in range(_MAX_COLOR_COUNT)
        ]
    center_points = (centers - mean) @ axes
    if model.is_spherical:
        # A cosine centre has length 1, which puts it far outside its rows.
        center_points = np.array(
            [[x[clusters == index].mean(), y[clusters == index].mean()] for index in np.unique(clusters)]
        )
    series.append(Series("marks", center_points[:, 0], center_points[:, 1], "centre"))
    note = f"{len(x):,} of the rows, on the plane in which the centres lie furthest apart."
    return Chart("The clusters in two dimensions", "first direction", "second direction", series, note)


def _find_projection_axes(centers: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return a (feature_count, 2) basis. `points` have a small weight, and supply the rank that `centers` lack."""
    spread = np.vstack([centers, points * 1e-3 / np.sqrt(len(points))])
    directions = spread.T @ np.linalg.eigh(spread @ spread.T)[1][:, :-3:-1]
    return divide_or_zero(directions, np.linalg.norm(directions, axis=0))


def _plot_center_features(run: Run, preparation: Preparation, clusters: np.ndarray, sizes: np.ndarray) -> Heatmap:
    centers = np.array(run.tables["centers"]["center"].take(clusters).to_pylist())
    deviations = centers - np.average(centers, axis=0, weights=sizes[clusters])
    spread = np.sqrt(np.average(deviations**2, axis=0, weights=sizes[clusters]))
    scaled = to_dense(preparation.scaler.scaling.apply(centers)) if preparation.scaler else centers
    top_features = np.sort(
        np.argsort(-compute_moments(scaled, sizes[clusters] * 1.0).squared_deviations)[:_MAX_FEATURE_COUNT]
    )
    names = [preparation.feature_cols[index] if preparation.feature_cols else f"[{index}]" for index in top_features]
    note = "Each centre, in the input's units. Blue is above the mean of all rows, and orange below."
    labels = [f"cluster {index}" for index in clusters]
    return Heatmap(
        "What sets each cluster apart",
        names,
        labels,
        centers.T[top_features],
        note,
        divide_or_zero(deviations, 2 * spread).T[top_features],
    )


def _format_node(node: dict[str, Any]) -> DiagramNode:
    name = "" if node["cluster"] is None else f"cluster {node['cluster']}: "
    return DiagramNode(f"{name}{node['size']:,} rows", f"sse {format_value(node['sse'])}")
