import datetime
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as sql

from mlspark import InputError
from mlspark.engine import frames
from mlspark.engine.parquet.writer import write_file
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.numeric.arrow import from_numpy, to_numpy
from mlspark.numeric.vector_columns import build_dense_vectors
from mlspark.storage.tables import write_parquet
from tests.engine.scans import scan_rows


@pytest.fixture(scope="module")
def orders(spark, tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("a directory%20") / "订单")
    rows = [
        (
            n,
            f"名{n}" if n % 5 else None,
            [n, None],
            Vectors.dense(n, 1),
            datetime.date(2027, 1, 1 + n % 3),
            f"a:{n % 2}",
        )
        for n in range(60)
    ]
    frame = spark.createDataFrame(rows, ["n", "a.b", "list", "vector", "dt", "shop"])
    frame.write.partitionBy("dt", "shop").parquet(directory)
    return spark.read.parquet(directory)


def test_a_direct_read_gives_the_rows_that_spark_gives(orders):
    recent = orders.where("dt >= '2027-01-02'")
    names = ["shop", "a.b", "n", "dt", "list"]
    assert frames.try_fast_scan(recent, names) is not None
    expected = [tuple(row) for row in recent.select(*map(frames.get_column, names)).collect()]
    assert len(expected) == 40
    assert sorted(scan_rows(recent, names), key=str) == sorted(expected, key=str)
    assert sorted(scan_rows(recent, ["shop"])) == [("a:0",)] * 20 + [("a:1",)] * 20


@pytest.mark.parametrize(
    "transform",
    [
        lambda frame: frame.where("n < 7"),
        lambda frame: frame.withColumn("n", F.col("n") + 1),
        lambda frame: frame.orderBy("n").limit(3),
        lambda frame: frame.union(frame),
        lambda frame: frame.sample(0.5, 1),
    ],
)
def test_a_computed_frame_is_read_by_spark(orders, transform):
    frame = transform(orders)
    assert frames.try_fast_scan(frame, ["n"]) is None
    assert sorted(scan_rows(frame, ["n"])) == sorted((row.n,) for row in frame.select("n").collect())


@pytest.mark.parametrize("row_group_size", [999, 47_000, 10**6])
def test_a_file_split_between_tasks_gives_each_row_once(spark, tmp_path, row_group_size):
    pq.write_table(pa.table({"n": np.arange(100_000)}), tmp_path / "a.parquet", row_group_size=row_group_size)
    batches = frames.scan_columns(spark.read.parquet(str(tmp_path)), ["N"]).collect()
    assert np.array_equal(np.concatenate([to_numpy(batch["N"]) for batch in batches]), np.arange(100_000))


def test_files_with_narrower_renamed_or_missing_columns_are_read_in_the_table_schema(spark, tmp_path):
    pq.write_table(pa.table({"N": pa.array([1], pa.int32())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"n": [2**40], "s": pa.array(["x"]).dictionary_encode()}), tmp_path / "b.parquet")
    frame = spark.read.schema("n long, s string").parquet(str(tmp_path))
    assert scan_rows(frame, ["n", "s"]) == [(1, None), (2**40, "x")]


def test_a_missing_column_is_named_with_those_that_exist(orders):
    with pytest.raises(InputError, match=r"no column 'm'. The columns are: n, a\.b, list"):
        frames.scan_columns(orders, ["m"])


@pytest.mark.parametrize("file_system", ["file", "viewfs"])
def test_added_columns_and_filters_give_the_same_rows_collected_and_written(orders, any_route, file_system, tmp_path):
    def compute_outputs(batch):
        return [from_numpy(to_numpy(batch["n"]) * 2), batch["vector"]]

    outputs = [sql.StructField("twice.n", sql.LongType(), metadata={"unit": "m"}), sql.StructField("copy", VectorUDT())]
    added = frames.with_columns(orders, ["n", "vector"], compute_outputs, outputs)
    assert added.schema["twice.n"].metadata == {"unit": "m"}
    filtered = frames.filter_rows(added, ["twice.n"], lambda batch: to_numpy(batch[0]) < 6)
    result = frames.select_columns(filtered, ["n", "twice.n", "copy"], ["id", "twice", "copy"])
    directory = tmp_path / "out" if file_system == "file" else f"viewfs://test/data/{uuid.uuid4().hex}"
    expected = [(n, 2 * n, Vectors.dense(n, 1)) for n in range(3)]
    assert write_parquet(result, HadoopPath(orders.sparkSession, directory)) == 3
    assert sorted(map(tuple, orders.sparkSession.read.parquet(str(directory)).collect())) == expected
    assert sorted(map(tuple, result.collect())) == expected


@pytest.mark.parametrize("rows", [0, 2])
def test_a_frame_of_dictionary_encoded_batches_has_plain_strings(spark, any_route, tmp_path, rows):
    words = pa.ListArray.from_arrays([0, 2, 3], pa.array(["猫", "狗", "猫"]).dictionary_encode())
    batches = RddBlocks.from_values(spark, [pa.record_batch([words], names=["anything"]).slice(0, rows)])
    frame = frames.to_frame(batches, sql.StructType([sql.StructField("words", sql.ArrayType(sql.StringType()))]))
    expected = [["猫", "狗"], ["猫"]][:rows]
    assert write_parquet(frame, HadoopPath(spark, tmp_path / "out")) == rows
    assert pq.read_table(tmp_path / "out")["words"].to_pylist() == expected
    assert [row.words for row in frame.collect()] == expected
    assert scan_rows(frame, ["words"]) == [(words,) for words in expected]


@pytest.mark.parametrize("encoded_first", [True, False])
def test_one_task_may_write_both_encoded_and_plain_strings(spark, tmp_path, encoded_first):
    words = [pa.array(["猫"]).dictionary_encode(), pa.array(["狗"])][:: 1 if encoded_first else -1]
    batches = [pa.record_batch([pa.ListArray.from_arrays([0, 1], part)], names=["words"]) for part in words]
    schema = sql.StructType([sql.StructField("words", sql.ArrayType(sql.StringType()))])
    write_parquet(
        frames.to_frame(RddBlocks.from_values(spark, [batches]).flat_map(iter), schema),
        HadoopPath(spark, tmp_path / "out"),
    )
    assert sorted(pq.read_table(tmp_path / "out")["words"].to_pylist()) == [["狗"], ["猫"]]


def test_written_floats_get_a_dictionary_only_if_they_repeat(tmp_path):
    noise = np.random.default_rng(0).random((5000, 2))
    batch = pa.record_batch({"v": build_dense_vectors(noise), "repeated": noise[:, 0].round(1), "ids": [[1, 2]] * 5000})
    write_file(str(tmp_path / "a"), batch.schema, "", [batch])
    chunks = map(pq.read_metadata(tmp_path / "a").row_group(0).column, range(3, 6))
    assert [chunk.has_dictionary_page for chunk in chunks] == [False, True, True]
