"""k-means and bisecting k-means on synthetic data, from Parquet to a fitted model.

The SSE of k-means is recomputed from the centers. That of bisecting k-means is the library's own `trainingCost`.
"""

from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import StructField, StructType
from scipy import sparse

from benchmarks.cases import Case, Contender, Trial, prepare_input
from mlspark.distance.pairwise import normalize_rows
from mlspark.engine.parquet.writer import write_file
from mlspark.numeric.vector_columns import build_dense_vectors, build_sparse_vectors
from mlspark.preprocessing.feature_columns import Features

FEATURE_COUNT, CLUSTER_COUNT, ROWS_PER_FILE = 32, 100, 250_000
# Standard deviation of the true centers' coordinates; the within-cluster standard deviation is 1.
CENTER_STDDEVS = {"overlapping": 0.6, "separated": 5.0}
TERM_COUNT, TOPIC_COUNT = 100_000, 50
SCHEMA = StructType([StructField("features", VectorUDT())]).json()


def write_vectors(path: Path, vectors: pa.Array) -> None:
    batch = pa.record_batch({"features": vectors})
    write_file(str(path), batch.schema, SCHEMA, [batch])


def prepare_blobs(separation: str, row_count: int) -> Path:
    def write(directory: Path) -> None:
        rng = np.random.default_rng(0)
        centers = CENTER_STDDEVS[separation] * rng.standard_normal((CLUSTER_COUNT, FEATURE_COUNT))
        cluster_weights = rng.dirichlet(np.full(CLUSTER_COUNT, 4.0))
        rows_per_file = min(ROWS_PER_FILE, row_count // 2)
        for part in range(row_count // rows_per_file):
            matrix = centers[rng.choice(CLUSTER_COUNT, rows_per_file, p=cluster_weights)] + rng.standard_normal(
                (rows_per_file, FEATURE_COUNT)
            )
            write_vectors(directory / f"part-{part:03d}.parquet", build_dense_vectors(matrix))

    return prepare_input(f"blobs-{separation}-{row_count}", write)


def prepare_documents(document_count: int) -> Path:
    """Write TF-IDF vectors of documents of about 150 Zipf-distributed terms, a third of them topic-specific."""

    def write(directory: Path) -> None:
        rng = np.random.default_rng(0)
        lengths = 10 + rng.lognormal(4.7, 0.7, document_count).astype(int)
        document_indices = np.repeat(np.arange(document_count), lengths)
        topics = rng.choice(TOPIC_COUNT, document_count, p=rng.dirichlet(np.full(TOPIC_COUNT, 4.0)))[document_indices]
        words = (TERM_COUNT ** rng.random(len(document_indices))).astype(int) - 1
        topic_words = rng.integers(100, TERM_COUNT // 5, (TOPIC_COUNT, 2000))
        ranks = (10 * 200 ** rng.random(len(document_indices))).astype(int) - 10
        words = np.where(rng.random(len(document_indices)) < 1 / 3, topic_words[topics, ranks], words)
        counts = sparse.coo_array(
            (np.ones(len(words)), (document_indices, words)), (document_count, TERM_COUNT)
        ).tocsr()
        counts.data *= 1 + np.log((1 + document_count) / (1 + np.bincount(counts.indices)))[counts.indices]
        for part, rows in enumerate(np.array_split(np.arange(document_count), 8)):
            block = normalize_rows(counts[rows])
            vectors = build_sparse_vectors(block.indptr, block.indices, block.data, TERM_COUNT)
            write_vectors(directory / f"part-{part:03d}.parquet", vectors)

    return prepare_input(f"tfidf-{document_count}", write)


def fit_estimator(package: str, class_name: str, trial: Trial, **params):
    clustering = import_module(f"{package}.clustering")
    frame = trial.spark.read.parquet(trial.input)
    return getattr(clustering, class_name)(seed=1, **params).fit(frame)


def fit_scikit_learn(trial: Trial) -> np.ndarray:
    from sklearn.cluster import KMeans

    column = pq.read_table(trial.local_input)["features"].combine_chunks()
    matrix = column.field("values").flatten().to_numpy().reshape(-1, FEATURE_COUNT)
    return KMeans(CLUSTER_COUNT, n_init=1, max_iter=20, random_state=1).fit(matrix).cluster_centers_


def compute_nearest_sse(trial: Trial, result, cosine: bool = False) -> str:
    centers = result if isinstance(result, np.ndarray) else np.array(result.clusterCenters())
    columns, norms, total = np.ascontiguousarray(centers.T), (centers**2).sum(axis=1), 0.0
    for file in trial.local_input.glob("*.parquet"):
        for batch in pq.ParquetFile(file).iter_batches(4096):
            rows = Features(("features",), is_packed=True).to_matrix(batch)
            if cosine:
                total += (1 - (rows @ columns).max(axis=1)).sum()
            else:
                total += (norms - 2 * rows @ columns).min(axis=1).sum() + np.vdot(rows, rows)
    return f"SSE {total:,.0f}"


def format_training_cost(trial: Trial, model) -> str:
    return f"SSE {model.summary.trainingCost:,.0f}"


def create_mllib_contender(
    name: str, class_name: str, evaluate_quality, target: float, timeout: float = 240, **params
) -> Contender:
    return Contender(
        name,
        partial(fit_estimator, "pyspark.ml", class_name, **params),
        evaluate_quality,
        target,
        is_slow=True,
        timeout=timeout,
    )


def create_dense_cases(separation: str) -> list[Case]:
    kmeans = (
        Contender("mlspark", partial(fit_estimator, "mlspark", "KMeans", k=CLUSTER_COUNT), compute_nearest_sse),
        create_mllib_contender(
            "MLlib, block solver", "KMeans", compute_nearest_sse, 10, k=CLUSTER_COUNT, solver="block"
        ),
        create_mllib_contender(
            "MLlib, row solver", "KMeans", compute_nearest_sse, 10, 50, k=CLUSTER_COUNT, solver="row"
        ),
        Contender("scikit-learn", fit_scikit_learn, compute_nearest_sse, 2, uses_spark=False, is_slow=True),
    )
    bisecting = (
        Contender(
            "mlspark", partial(fit_estimator, "mlspark", "BisectingKMeans", k=CLUSTER_COUNT), format_training_cost
        ),
        create_mllib_contender("MLlib", "BisectingKMeans", format_training_cost, 10, k=CLUSTER_COUNT),
    )
    prepare_large_input, prepare_small_input = (
        partial(prepare_blobs, separation, 2_000_000),
        partial(prepare_blobs, separation, 20_000),
    )
    return [
        Case(f"k-means, 2M × 32, {separation}", prepare_large_input, kmeans, prepare_small_input),
        Case(f"bisecting, 2M × 32, {separation}", prepare_large_input, bisecting, prepare_small_input),
    ]


compute_cosine_sse = partial(compute_nearest_sse, cosine=True)
COSINE_PARAMS = {"k": TOPIC_COUNT, "distanceMeasure": "cosine"}

CASES = [
    *create_dense_cases("overlapping"),
    *create_dense_cases("separated"),
    Case(
        "cosine k-means, 200,000 documents",
        partial(prepare_documents, 200_000),
        (
            Contender("mlspark", partial(fit_estimator, "mlspark", "KMeans", **COSINE_PARAMS), compute_cosine_sse),
            create_mllib_contender("MLlib, row solver", "KMeans", compute_cosine_sse, 5, solver="row", **COSINE_PARAMS),
            create_mllib_contender(
                "MLlib, block solver", "KMeans", compute_cosine_sse, 5, solver="block", **COSINE_PARAMS
            ),
        ),
        partial(prepare_documents, 2_000),
    ),
    Case(
        "k-means, 20M × 32, overlapping",
        partial(prepare_blobs, "overlapping", 20_000_000),
        (
            Contender(
                "mlspark",
                partial(fit_estimator, "mlspark", "KMeans", k=CLUSTER_COUNT),
                compute_nearest_sse,
                is_slow=True,
            ),
        ),
        partial(prepare_blobs, "overlapping", 200_000),
    ),
]
