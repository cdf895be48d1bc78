"""`spark-submit mllib_jobs.py JOB INPUT OUTPUT`: the MLlib equivalent of each core job, with tuned settings."""

import sys
from pathlib import Path

from pyspark.ml.classification import DecisionTreeClassifier
from pyspark.ml.clustering import KMeans
from pyspark.ml.fpm import FPGrowth
from pyspark.sql import SparkSession

import mlspark
from benchmarks.cases import Trial
from benchmarks.suites import recommendation, text, trees


def run_fpgrowth(trial: Trial) -> None:
    model = FPGrowth(minSupport=0.0005, minConfidence=0.8, numPartitions=2).fit(trial.spark.read.parquet(trial.input))
    model.freqItemsets.cache().write.parquet(f"{trial.output}/itemsets")
    model.associationRules.write.parquet(f"{trial.output}/rules")


def run_tfidf(trial: Trial) -> None:
    trial.spark.conf.set("spark.sql.files.minPartitionNum", "8")
    text.write_mllib_vectors(trial._replace(output=f"{trial.output}/vectors"))


def run_kmeans(trial: Trial) -> None:
    frame = trial.spark.read.parquet(trial.input)
    model = KMeans(k=100, solver="block", seed=1).fit(frame)
    model.transform(frame).write.parquet(f"{trial.output}/assignments")
    model.save(f"{trial.output}/model")


def run_als(trial: Trial) -> None:
    model = recommendation.fit_mllib(False, trial).setBlockSize(recommendation.MLLIB_RECOMMEND_BLOCK_SIZE)
    model.recommendForAllUsers(10).write.parquet(f"{trial.output}/recommendations")
    model.save(f"{trial.output}/model")


def run_cart(trial: Trial) -> None:
    estimator = DecisionTreeClassifier(maxDepth=16, maxBins=trees.BIN_COUNT, **trees.MLLIB_TUNING)
    estimator.fit(trees.assemble_features(trial.spark.read.parquet(trial.input))).save(f"{trial.output}/model")


if __name__ == "__main__":
    job, input_uri, output_uri = sys.argv[1:]
    spark = SparkSession.builder.config(map=mlspark.spark_conf()).getOrCreate()
    globals()[f"run_{job}"](Trial(spark, input_uri, output_uri, Path(input_uri), Path(output_uri)))
