import uuid
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

from mlspark import InputError
from mlspark.engine import frames
from mlspark.engine.parquet import fetches, splits
from mlspark.engine.read_routes import record_read_routes
from mlspark.engine.spark import executor_resources, ranged_scan, runtime
from tests.engine.scans import assert_route_matches_spark, collect_rows, plan_scan, scan_rows, scan_with_route


@pytest.fixture
def directory(viewfs_root):
    path = viewfs_root / f"{uuid.uuid4().hex} 订单%20"
    path.mkdir()
    return path


@pytest.fixture
def uri(directory):
    return f"viewfs://test/data/{directory.name}"


def test_ranges_give_the_rows_that_spark_gives(spark, any_route, uri):
    rows = [(n, f"名{n}" if n % 5 else None, [n, None], n % 3, f"a:{n % 2}" if n % 7 else None) for n in range(60)]
    names = ["n", "a.b", "list", "day", "shop"]
    spark.createDataFrame(rows, names).write.partitionBy("day", "shop").parquet(f"{uri}/table")
    frame = spark.read.parquet(f"{uri}/table").where("day > 0")
    expected = [row for row in rows if row[3]]
    route, actual = scan_with_route(frame, names)
    assert route == "ranged"
    assert sorted(actual) == expected
    assert scan_rows(frame, names) == actual
    assert sorted(map(tuple, frames.to_frame(frames.scan_columns(frame, names), frame.schema).collect())) == expected
    assert len(frames.read_head(frame, names, 3)) == 3


def test_vectors_are_read_and_an_empty_file_is_skipped(spark, directory, uri):
    spark.createDataFrame([(Vectors.dense(1, 2),)], ["v"]).coalesce(1).write.mode("append").parquet(uri)
    (directory / "empty.parquet").touch()
    assert len(assert_route_matches_spark(spark.read.parquet(uri), ["v"], "ranged")) == 1


def test_files_go_to_tasks_in_path_order_whatever_their_names(spark, directory, uri, monkeypatch):
    monkeypatch.setattr(executor_resources, "get_configured_core_count", lambda _: 3)
    monkeypatch.setattr(splits, "_MIN_TASK_BYTES", 1)
    # The files between the first and the last are fetched whole.
    monkeypatch.setattr(ranged_scan, "_SAMPLED_FOOTER_COUNT", 2)
    for n, name in reversed(list(enumerate(["a,b", "b$c", "c{d}", "d[0]", "e*", "f+g"]))):
        pq.write_table(pa.table({"n": [n]}), directory / f"{name}.parquet")
    batches = frames.scan_columns(spark.read.parquet(uri), ["n"])
    assert batches.map(lambda batch: batch["n"].to_pylist()).collect() == [[0, 1], [2, 3], [4, 5]]


@pytest.fixture
def planned_tasks(monkeypatch):
    """The fetches of each task of the last scan."""
    tasks, fetch_ranges = [], ranged_scan.fetch_ranges

    def record_tasks(spark, conf, planned, hosts):
        tasks[:] = planned
        return fetch_ranges(spark, conf, planned, hosts)

    monkeypatch.setattr(ranged_scan, "fetch_ranges", record_tasks)
    return tasks


def get_range_lengths(tasks):
    return [stop - start for task in tasks for fetch in task for start, stop in fetch.ranges]


def write_wide_file(path, row_group_size, seed=0):
    values = np.random.default_rng(seed).random((10, 200_000))
    table = pa.table({f"x{index}": column for index, column in enumerate(values)})
    pq.write_table(table, path, row_group_size=row_group_size, use_dictionary=False, compression="none")
    return table


@pytest.mark.parametrize(("row_group_size", "task_count", "max_fraction"), [(50_000, 2, 0.21), (200_000, 3, 0.61)])
def test_only_the_requested_chunks_are_fetched_in_bounded_ranges(
    spark, directory, uri, monkeypatch, planned_tasks, row_group_size, task_count, max_fraction
):
    monkeypatch.setattr(executor_resources, "get_configured_core_count", lambda _: task_count)
    monkeypatch.setattr(fetches, "MAX_RANGE_BYTES", 300_000)
    table = write_wide_file(directory / "a.parquet", row_group_size)
    batches = frames.scan_columns(spark.read.parquet(uri), ["x7", "x1"]).collect()
    assert pa.Table.from_batches(batches) == table.select(["x7", "x1"])
    assert len(planned_tasks) == task_count
    assert max(get_range_lengths(planned_tasks)) == 300_000
    assert sum(get_range_lengths(planned_tasks)) < max_fraction * (directory / "a.parquet").stat().st_size


def test_a_head_fetches_the_first_row_groups_of_the_first_file(spark, directory, uri, monkeypatch, planned_tasks):
    monkeypatch.setattr(ranged_scan, "_HEAD_BYTES", 1 << 20)
    first, _ = (write_wide_file(directory / f"{seed}.parquet", 20_000, seed) for seed in range(2))
    with record_read_routes() as routes:
        head = frames.read_head(spark.read.parquet(uri), ["x3"], 50)
    assert [record["route"] for record in routes] == ["ranged"]
    assert len(set(head["x3"].to_pylist()) & set(first["x3"][:20_000].to_pylist())) == 50
    assert sum(get_range_lengths(planned_tasks)) < 200_000


def test_the_driver_reads_a_bounded_number_of_footers_of_small_files(spark, directory, uri, planned_tasks):
    for n in range(100):
        pq.write_table(pa.table({"n": [n]}), directory / f"{n:03}.parquet")
    assert scan_with_route(spark.read.parquet(uri), ["n"]) == ("ranged", [(n,) for n in range(100)])
    assert sum(bool(fetch.footer_signature) for task in planned_tasks for fetch in task) == 32


def test_a_file_that_changed_or_disappeared_after_planning_is_named(spark, directory, uri):
    pq.write_table(pa.table({"n": [1]}), directory / "a.parquet")
    _, batches = plan_scan(spark.read.parquet(uri), ["n"])
    pq.write_table(pa.table({"n": [2]}), directory / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet as Parquet: it changed"):
        collect_rows(batches)
    (directory / "a.parquet").unlink()
    with pytest.raises(OSError, match=r"FileNotFoundException: .*a\.parquet"):
        collect_rows(batches)


def test_a_corrupt_file_is_named(spark, directory, uri):
    (directory / "a.parquet").write_bytes(b"not Parquet at all")
    pq.write_table(pa.table({"n": [1]}), directory / "b.parquet")
    with pytest.raises(InputError, match=r"Cannot read .*a\.parquet as Parquet"):
        scan_rows(spark.read.schema("n long").parquet(uri), ["n"])


@pytest.mark.parametrize(
    ("master", "settings", "core_count"),
    [
        ("yarn", {}, 2),
        ("yarn", {"executor.instances": "4", "executor.cores": "4"}, 16),
        ("yarn", {"dynamicAllocation.enabled": "true"}, None),
        ("k8s://cluster", {"default.parallelism": "9"}, 9),
        ("spark://master", {"executor.cores": "2"}, None),
    ],
)
def test_the_core_count_comes_from_the_configuration_before_any_executor_starts(
    spark, monkeypatch, master, settings, core_count
):
    conf = spark._jvm.org.apache.spark.SparkConf(False)
    for name, value in settings.items():
        conf.set(f"spark.{name}", value)
    scala_context = SimpleNamespace(conf=lambda: conf)
    java_context = SimpleNamespace(sc=lambda: scala_context)
    context = SimpleNamespace(master=master, defaultParallelism=2, _jsc=java_context, _jvm=spark._jvm)
    monkeypatch.setattr(runtime, "get_spark_context", lambda _: context)
    assert executor_resources.get_configured_core_count(spark) == core_count
    requests_executors = "executor.instances" in settings or "dynamicAllocation.enabled" in settings
    assert runtime.get_core_count(spark) == (16 if requests_executors else context.defaultParallelism)
