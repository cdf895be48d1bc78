"""Conversion of a 1 GB CSV file to Parquet: the `ingest` job against Spark's reader with an explicit schema."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset

from benchmarks.cases import Case, Contender, Trial, prepare_input

_SCHEMA = "order_id bigint, sku string, name string, qty bigint, price double, dt date"
_ROWS_PER_BATCH = 500_000


def prepare_order_lines(megabytes: int) -> Path:
    def write(directory: Path) -> None:
        rng = np.random.default_rng(0)
        skus = pa.array([f"{number:07d}" for number in range(50_000)])
        names = pa.array([f"商品{number}号 家庭装" for number in range(50_000)])
        with open(directory / "lines.csv", "wb") as file:
            file.write(b"order_id,sku,name,qty,price,dt\n")
            while file.tell() < megabytes * 10**6:
                item = rng.zipf(1.2, _ROWS_PER_BATCH) % 50_000
                columns = {
                    "order_id": file.tell() + np.arange(_ROWS_PER_BATCH) // 5,
                    "sku": skus.take(item),
                    "name": names.take(item),
                    "qty": rng.integers(1, 9, _ROWS_PER_BATCH),
                    "price": rng.integers(100, 99_999, _ROWS_PER_BATCH) / 100,
                    "dt": np.datetime64("2027-01-01") + rng.integers(0, 7, _ROWS_PER_BATCH),
                }
                pyarrow.csv.write_csv(
                    pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
                )

    return prepare_input(f"ingest-{megabytes}", write)


def run_mlspark(trial: Trial) -> None:
    from mlspark.batch.command import run_job

    assert run_job("ingest", ["--input", trial.input, "--output", trial.output, "--partition-by", "dt"]) == 0


def run_spark(trial: Trial) -> None:
    trial.spark.read.csv(trial.input, _SCHEMA, header=True).write.partitionBy("dt").parquet(f"{trial.output}/data")


def describe_output(trial: Trial, _: None) -> str:
    table = pyarrow.dataset.dataset(trial.local_output / "data", partitioning="hive")
    return f"{table.count_rows():,} rows in {len(table.files)} files"


CASES = [
    Case(
        "Ingest 1 GB of CSV by day",
        partial(prepare_order_lines, 1000),
        (
            Contender("mlspark", run_mlspark, describe_output, is_slow=True),
            Contender("Spark, schema given", run_spark, describe_output, round(1 / 1.2, 2), is_slow=True),
        ),
        partial(prepare_order_lines, 30),
    )
]
