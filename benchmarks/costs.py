"""`python -m benchmarks.costs`: compare the documented pass and byte formulas with Spark's metrics."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.request import urlopen

from pyspark.sql import DataFrame, SparkSession

from benchmarks.suites import clustering, itemsets, recommendation, text, trees
from benchmarks.trial import create_session
from mlspark.classification import DecisionTreeClassifier
from mlspark.clustering import KMeans
from mlspark.engine import frames
from mlspark.engine.spark.runtime import FAST_PATHS_SETTING
from mlspark.fpm import FPGrowth
from mlspark.recommendation import ALS
from mlspark.text import TfidfVectorizer

CORE_COUNT = 2


class Cost(NamedTuple):
    pass_count: int
    shuffle_bytes: float
    driver_bytes: float


def _read_table(spark: SparkSession, directory: object) -> tuple[DataFrame, int]:
    """Return the Parquet table in `directory` and the number of tasks that scan it."""
    frame = spark.read.parquet(str(directory))
    return frame, frames.scan_columns(frame, frame.columns).partition_count


def estimate_fpgrowth(spark: SparkSession) -> Cost:
    frame, task_count = _read_table(spark, itemsets.prepare_quest_baskets(1_000_000))
    model = FPGrowth(minSupport=0.0005).fit(frame)
    basket_count, entry_count = model.totals.basket_count, model._mining_result.items.counts.sum()
    return Cost(
        2, 4 * min(CORE_COUNT, entry_count / basket_count) * (entry_count + basket_count), task_count * 12 * 1000
    )


def estimate_tfidf(spark: SparkSession) -> Cost:
    frame, task_count = _read_table(spark, text.prepare_repeated_corpus(50_000_000)())
    terms = TfidfVectorizer().fit(frame).terms
    vocabulary_bytes = terms.nbytes + 16 * len(terms)
    return Cost(1, task_count * vocabulary_bytes, vocabulary_bytes)


def estimate_kmeans(spark: SparkSession) -> Cost:
    frame, task_count = _read_table(spark, clustering.prepare_blobs("overlapping", 2_000_000))
    k, feature_count, sample_size = clustering.CLUSTER_COUNT, clustering.FEATURE_COUNT, 250 * clustering.CLUSTER_COUNT
    iteration_count = KMeans(k=k).fit(frame).summary.numIter
    return Cost(
        2 + iteration_count,
        0,
        task_count * 8 * (2 * sample_size * (feature_count + 5) + iteration_count * k * (feature_count + 3)),
    )


def estimate_als(spark: SparkSession) -> Cost:
    model = ALS(rank=64, maxIter=10).fit(spark.read.parquet(f"{recommendation.prepare_ratings(100_000)()}/train"))
    return Cost(5 + 2 * 10, 24 * model.numRatings, 4 * 64 * (11 * model.numUsers + 10 * model.numItems))


def estimate_cart(spark: SparkSession) -> Cost:
    row_count, feature_count, class_count = 2_000_000, len(trees.FEATURE_COLUMNS), 2
    frame, task_count = _read_table(spark, trees.prepare_table(row_count))
    nodes = (
        DecisionTreeClassifier(featureCols=trees.FEATURE_COLUMNS, maxDepth=10, maxBins=trees.BIN_COUNT)
        .fit(frame)
        .nodesTable()
    )
    large_node_depths = nodes["depth"].to_numpy()[nodes["rows"].to_numpy() > row_count / (2 * CORE_COUNT)]
    histogram_bin_count = len(large_node_depths) * class_count * feature_count * trees.BIN_COUNT
    return Cost(
        3 + int(large_node_depths.max()),
        row_count * (feature_count + 8),
        task_count * 8 * (32_768 * (feature_count + 5) + histogram_bin_count),
    )


def measure_cost(spark: SparkSession, run_and_estimate: Callable[[SparkSession], Cost]) -> tuple[Cost, Cost]:
    def fetch_entries(endpoint: str) -> list[dict]:
        # Spark's listener bus is asynchronous.
        time.sleep(1)
        with urlopen(f"{sc.uiWebUrl}/api/v1/applications/{sc.applicationId}/{endpoint}") as response:
            return [entry for entry in json.load(response) if entry.get("description", "").startswith("mlspark: ")]

    def fetch_total_cost() -> Cost:
        stages = fetch_entries("stages")
        sums = (sum(stage[name] for stage in stages) for name in ("shuffleWriteBytes", "resultSize"))
        return Cost(len(fetch_entries("jobs")), *sums)

    sc = spark.sparkContext
    before, estimate = fetch_total_cost(), run_and_estimate(spark)
    return estimate, Cost(*(after - earlier for after, earlier in zip(fetch_total_cost(), before, strict=True)))


def main() -> None:
    settings = {"spark.driver.memory": "4g", "spark.shuffle.compress": "false", "spark.ui.enabled": "true"}
    spark = create_session(settings | {FAST_PATHS_SETTING: "false"}, "viewfs", str(CORE_COUNT))
    print("| Fit | Passes: formula / Spark | MB shuffled | MB to the driver |\n|---|--:|--:|--:|")
    for run_and_estimate in (estimate_fpgrowth, estimate_tfidf, estimate_kmeans, estimate_als, estimate_cart):
        pass_count, *sizes = zip(*measure_cost(spark, run_and_estimate), strict=True)
        cells = [f"{estimate / 1e6:.2f} / {actual / 1e6:.2f}" for estimate, actual in sizes]
        print(f"| {run_and_estimate.__name__} | {pass_count[0]} / {pass_count[1]} | {' | '.join(cells)} |", flush=True)
    spark.stop()


if __name__ == "__main__":
    main()
