"""Time the jobs' examples as commands: `python -m benchmarks.startup [--first-run] JOB ...`.

By default, compare each with a spark-submit that only counts a Parquet file. Under `testcluster/run.sh` they run on
YARN, with executors whose kernel cache is empty. With `--first-run`, time each with a cold kernel cache, then warm.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mlspark.batch.jobs import get_job
from mlspark.batch.launcher.jvm_options import CONTAINER_JVM_OPTIONS

ROOT = Path(__file__).parent.parent
COUNT_SCRIPT = (
    "import sys\nfrom pyspark.sql import SparkSession\n"
    "with SparkSession.builder.getOrCreate() as spark:\n    print(spark.read.parquet(sys.argv[1]).count())\n"
)


def time_command(command: list, directory: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=directory, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def time_example(job: str, directory: str, **environment: str) -> float:
    with tempfile.TemporaryDirectory() as empty_cache:
        command = [ROOT / "spark-submit.sh", f"--conf=spark.executorEnv.XDG_CACHE_HOME={empty_cache}"]
        # Under a local master, the setting would hide the driver's cache from its workers.
        command = command if "HADOOP_CONF_DIR" in os.environ else command[:1]
        arguments = [ROOT / f"jobs/{job}.py", *shlex.split(get_job(job).example)]
        return time_command([*command, *arguments], directory, **environment)


def compare_with_count(jobs: list[str], directory: str) -> None:
    """Each time is the lesser of two runs, since a job's first may compile or upload."""
    pq.write_table(pa.table({"n": range(1000)}), f"{directory}/rows.parquet")
    Path(directory, "count.py").write_text(COUNT_SCRIPT)
    script = ["--conf=spark.driver.bindAddress=127.0.0.1", "count.py", f"file://{directory}/rows.parquet"]
    jvm_options = [f"--conf={key}={' '.join(options)}" for key, options in CONTAINER_JVM_OPTIONS.items()]
    plain, tuned = (
        min(time_command([*launcher, *script], directory, PYSPARK_DRIVER_PYTHON=sys.executable) for _ in range(2))
        for launcher in ([Path(sys.executable).with_name("spark-submit")], [ROOT / "spark-submit.sh", *jvm_options])
    )
    print(f"count a Parquet file: {plain:.1f} s, and {tuned:.1f} s with mlspark's JVM options", flush=True)
    for job in jobs:
        seconds = min(time_example(job, directory) for _ in range(2))
        print(f"{job}: {seconds:.1f} s, {seconds / plain:.2f} and {seconds / tuned:.2f} times those", flush=True)


def time_first_run(job: str, directory: str) -> None:
    cold_seconds, warm_seconds = (
        time_example(job, directory, XDG_CACHE_HOME=f"{directory}/cache-{job}") for _ in range(2)
    )
    print(f"{job}: {cold_seconds:.1f} s, then {warm_seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", metavar="JOB")
    parser.add_argument("--first-run", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        if options.first_run:
            for job_name in options.jobs:
                time_first_run(job_name, scratch_directory)
        else:
            compare_with_count(options.jobs, scratch_directory)
