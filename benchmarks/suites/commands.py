"""The core jobs as end-to-end `spark-submit` commands, including startup and output, against `mllib_jobs.py`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow.dataset

from benchmarks.cases import Case, Contender, Trial, build_executor_settings
from benchmarks.suites import clustering, itemsets, recommendation, text, trees
from mlspark.batch.launcher.jvm_options import CONTAINER_JVM_OPTIONS

_ROOT = Path(__file__).parents[2]


def _submit_application(trial: Trial, driver_memory: str | None, *arguments: object) -> None:
    """Run a command. MLlib's has a `driver_memory`, and gets the JVM options that a job gives itself."""
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": str(_ROOT)}
    settings = {"spark.driver.memory": driver_memory} if driver_memory else {}
    with tempfile.TemporaryDirectory() as empty_cache:
        if trial.input.startswith("hdfs:"):
            settings |= build_executor_settings(driver_memory) | {"spark.executorEnv.XDG_CACHE_HOME": empty_cache}
            if driver_memory:
                settings |= {key: " ".join(options) for key, options in CONTAINER_JVM_OPTIONS.items()}
                # mlspark's executors use what `spark-submit.sh` ships.
                environment |= {"PYSPARK_PYTHON": sys.executable}
            else:
                del settings["spark.scheduler.minRegisteredResourcesRatio"]
        options = [f"--conf={key}={value}" for key, value in settings.items()]
        subprocess.run([_ROOT / "spark-submit.sh", *options, *map(str, arguments)], env=environment, check=True)


def run_mlspark(job: str, flags: str, trial: Trial) -> None:
    input_uri = f"{trial.input}/train" if job == "als" else trial.input
    _submit_application(
        trial, None, _ROOT / f"jobs/{job}.py", "--input", input_uri, "--output", trial.output, *flags.split()
    )


def _run_mllib(job: str, trial: Trial) -> None:
    _submit_application(trial, "8g", _ROOT / "benchmarks/mllib_jobs.py", job, trial.input, trial.output)


def count_output_rows(table_name: str, trial: Trial, _: None) -> str:
    directory = trial.local_output / table_name
    return f"{pyarrow.dataset.dataset(directory).count_rows():,} rows of {table_name}" if directory.exists() else ""


def _create_case(
    job: str, name: str, prepare_data: Callable[[], Path], flags: str, table_name: str, *, timeout: float
) -> Case:
    evaluate_quality = partial(count_output_rows, table_name)
    mlspark_contender = Contender("mlspark", partial(run_mlspark, job, flags), evaluate_quality, uses_spark=False)
    peer = Contender(
        "MLlib script",
        partial(_run_mllib, job),
        evaluate_quality,
        5,
        uses_spark=False,
        timeout=timeout,
        is_cold_start=True,
    )
    return Case(f"`{job}`, {name}", prepare_data, (mlspark_contender, peer))


def create_cases(scale: int, timeout: float) -> list[Case]:
    """Return the five core jobs, on `scale` times the base input."""
    create_case = partial(_create_case, timeout=timeout)
    return [
        create_case(
            "fpgrowth",
            f"{2 * scale}M baskets at 0.0005",
            partial(itemsets.prepare_quest_baskets, 2_000_000 * scale),
            "--min-support 0.0005 --min-confidence 0.8 --all-rules --no-related-items",
            "rules",
        ),
        create_case(
            "tfidf",
            f"{50 * scale}M characters",
            text.prepare_repeated_corpus(50_000_000 * scale),
            "--id-col id --weighting spark",
            "vectors",
        ),
        create_case(
            "kmeans",
            f"{4 * scale}M × 32, k 100",
            partial(clustering.prepare_blobs, "overlapping", 4_000_000 * scale),
            "--k 100",
            "assignments",
        ),
        create_case(
            "als",
            f"{10 * scale}M ratings, rank 64",
            recommendation.prepare_ratings(100_000 * scale),
            "--rank 64 --max-iter 10 --reg-param 0.05",
            "recommendations",
        ),
        create_case(
            "cart",
            f"{2 * scale}M × 28, depth 16",
            partial(trees.prepare_table, 2_000_000 * scale),
            f"--feature-cols {','.join(trees.FEATURE_COLUMNS)} --task classification "
            f"--max-depth 16 --max-bins {trees.BIN_COUNT}",
            "nodes",
        ),
    ]


CASES = create_cases(1, timeout=150)
