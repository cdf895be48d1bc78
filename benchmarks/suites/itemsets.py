"""Frequent itemset mining, from Parquet baskets to Parquet itemsets."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.cases import Case, Contender, Trial, locate_real_data, prepare_input
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.storage.tables import write_parquet

_BASKETS_PER_FILE = 250_000


def prepare_fimi(name: str) -> Path:
    def write(directory: Path) -> None:
        source = locate_real_data(f"baskets/{name}")
        with (gzip.open if source.suffix == ".gz" else open)(source, "rt") as lines:
            baskets = pa.array([list(map(int, line.split())) for line in lines], pa.list_(pa.int32()))
        half = len(baskets) // 2
        for part, rows in enumerate((baskets[:half], baskets[half:])):
            pq.write_table(pa.table({"items": rows}), directory / f"{part}.parquet")

    return prepare_input(f"itemsets-{name}", write)


def prepare_quest_baskets(basket_count: int, use_strings: bool = False) -> Path:
    """Write IBM Quest-style baskets: unions of 2,000 weighted patterns over 1,000 items, with 25% item dropout."""

    def write(directory: Path) -> None:
        rng = np.random.default_rng(0)
        popularity, weights = rng.exponential(size=1000), rng.exponential(size=2000)
        patterns = rng.choice(1000, (2000, 10), p=popularity / popularity.sum())
        lengths = 1 + rng.poisson(3, 2000)
        for part, start in enumerate(range(0, basket_count, _BASKETS_PER_FILE)):
            row_count = min(_BASKETS_PER_FILE, basket_count - start)
            basket_indices = np.repeat(np.arange(row_count), 1 + rng.poisson(2.4, row_count))
            pattern_indices = rng.choice(2000, len(basket_indices), p=weights / weights.sum())
            is_included = (np.arange(10) < lengths[pattern_indices, None]) & (
                rng.random((len(pattern_indices), 10)) < 0.75
            )
            basket_index, item = np.divmod(
                np.unique((basket_indices[:, None] * 1000 + patterns[pattern_indices])[is_included]), 1000
            )
            items = (
                pa.array([f"商品{number:04d}" for number in range(1000)]).take(item)
                if use_strings
                else item.astype(np.int32)
            )
            column = pa.ListArray.from_arrays(np.searchsorted(basket_index, np.arange(row_count + 1)), items)
            pq.write_table(pa.table({"items": column}), directory / f"{part}.parquet")

    return prepare_input(f"itemsets-quest-{basket_count}{'-text' if use_strings else ''}", write)


def run_mlspark(min_support: float, trial: Trial, miner: str = "FPGrowth") -> None:
    """Mine itemsets and write them with `write_parquet`, as the job does."""
    from mlspark import fpm

    model = getattr(fpm, miner)(minSupport=min_support).fit(trial.spark.read.parquet(trial.input))
    write_parquet(model.freqItemsets, HadoopPath(trial.spark, trial.output))


def run_mlspark_with_spark_writer(min_support: float, trial: Trial) -> None:
    """Run the same program as `run_mllib`, with only the import changed."""
    from mlspark.fpm import FPGrowth

    FPGrowth(minSupport=min_support).fit(trial.spark.read.parquet(trial.input)).freqItemsets.write.parquet(trial.output)


def run_mllib(min_support: float, partition_count: int, trial: Trial) -> None:
    from pyspark.ml.fpm import FPGrowth

    model = FPGrowth(minSupport=min_support, numPartitions=partition_count).fit(trial.spark.read.parquet(trial.input))
    model.freqItemsets.write.parquet(trial.output)


def run_pyfim(min_support: float, trial: Trial) -> None:
    import fim

    baskets = pq.read_table(trial.local_input)["items"].to_pylist()
    items, counts = zip(*fim.fpgrowth(baskets, supp=100 * min_support, report="a"), strict=True)
    trial.local_output.mkdir()
    pq.write_table(pa.table({"items": items, "freq": counts}), trial.local_output / "0.parquet")


def describe_output(trial: Trial, _: None) -> str:
    counts = pq.read_table(trial.local_output, columns=["freq"])["freq"]
    return f"{len(counts):,} itemsets, counts sum to {pc.sum(counts).as_py():,}"


def create_case(name: str, prepare_baskets: partial[Path], min_support: float, *peers: Contender) -> Case:
    contenders = (
        Contender("mlspark", partial(run_mlspark, min_support), describe_output),
        *[Contender("mlspark, Spark's writer", partial(run_mlspark_with_spark_writer, min_support), describe_output)]
        * bool(peers),
        *peers,
    )
    return Case(f"{name} at {min_support:g}", prepare_baskets, contenders, partial(prepare_quest_baskets, 20_000))


def create_mllib_contenders(
    min_support: float, target: float, partition_counts: tuple[int, ...] = (1, 2), is_slow: bool = False
) -> list[Contender]:
    conf = {"spark.driver.memory": "12g"}
    return [
        Contender(
            f"MLlib, numPartitions {count}",
            partial(run_mllib, min_support, count),
            describe_output,
            target,
            is_slow=is_slow,
            timeout=30 if is_slow else 60,
            conf=conf,
        )
        for count in partition_counts
    ]


CASES = [
    create_case("retail", partial(prepare_fimi, "retail.dat.gz"), 0.001, *create_mllib_contenders(0.001, 8)),
    create_case(
        "T10I4D100K", partial(prepare_fimi, "T10I4D100K.dat.gz"), 0.00025, *create_mllib_contenders(0.00025, 20, (1,))
    ),
    create_case("chess", partial(prepare_fimi, "chess.dat"), 0.4, *create_mllib_contenders(0.4, 2, (2,))),
    create_case(
        "1M baskets",
        partial(prepare_quest_baskets, 1_000_000),
        0.0005,
        Contender("mlspark Apriori", partial(run_mlspark, 0.0005, miner="Apriori"), describe_output),
        Contender("PyFIM", partial(run_pyfim, 0.0005), describe_output, 2, uses_spark=False),
        *create_mllib_contenders(0.0005, 20, is_slow=True),
    ),
    create_case("1M baskets of strings", partial(prepare_quest_baskets, 1_000_000, use_strings=True), 0.0005),
    create_case("10M baskets", partial(prepare_quest_baskets, 10_000_000), 0.0005),
]
