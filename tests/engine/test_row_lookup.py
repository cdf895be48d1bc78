import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F
from pyspark.sql import types as sql

from mlspark import InputError
from mlspark.engine import frames
from mlspark.engine.parquet.row_lookup import RowLookup

ROW_COUNT = 40_000
SCHEMA = pa.schema({"list": pa.list_(pa.int64())})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Two files of several row groups, in which each row's list holds its own `n`."""
    directory = tmp_path_factory.mktemp("a b%20订单")
    for day in range(2):
        row_ids = np.arange(day * ROW_COUNT, (day + 1) * ROW_COUNT)
        (directory / f"day={day}").mkdir()
        table = pa.table({"n": row_ids, "list": pa.ListArray.from_arrays(np.arange(ROW_COUNT + 1), row_ids)})
        pq.write_table(table, directory / f"day={day}/a.parquet", row_group_size=17_000)
    return directory


def append_copy(frame):
    return frames.with_columns(
        frame, ["list"], lambda batch: [batch["list"].flatten()], [sql.StructField("copy", sql.LongType())]
    )


@given(st.lists(st.tuples(st.integers(0, 2 * ROW_COUNT - 1), st.sampled_from([1, 3, 20_000])), max_size=4))
def test_rows_are_found_in_any_order(directory, runs):
    lookup, uris = RowLookup(SCHEMA), pa.array([(directory / f"day={day}/a.parquet").as_uri() for day in range(2)])
    row_ids = np.array([n % (2 * ROW_COUNT) for first, count in runs for n in range(first, first + count)], np.int64)
    for part in np.array_split(row_ids, 2):
        (lists,) = lookup.read_columns(uris.take(part // ROW_COUNT), pa.array(part % ROW_COUNT))
        assert np.array_equal(lists.flatten(), part)


@pytest.mark.parametrize(
    "transform",
    [
        lambda frame: frame,
        lambda frame: frame.where("n % 7 = 0 and n > 20000"),
        lambda frame: frame.where("copy % 2 = 0").orderBy(F.desc("n")).limit(9),
        lambda frame: frame.sample(0.01, 1).repartition(3),
        lambda frame: frame.join(frame.select(F.col("copy").alias("n")), "n"),
    ],
)
def test_each_row_gets_its_own_inputs_under_any_later_operation(spark, directory, transform):
    copied = append_copy(spark.read.parquet(str(directory)))
    assert copied.columns == ["n", "list", "day", "copy"]
    assert "row_index" in copied._jdf.queryExecution().optimizedPlan().toString()
    row_count, mismatch_count = (
        transform(copied).select(F.count("*"), F.count_if(~F.col("n").eqNullSafe(F.col("copy")))).first()
    )
    assert row_count > 0
    assert mismatch_count == 0


@pytest.mark.parametrize(
    ("transform", "offset"),
    [
        (lambda frame: frame.withColumn("list", F.array(F.col("n") + 1)), 1),
        (lambda frame: frame.withColumn("_metadata", F.lit(1)), 0),
        (lambda frame: frame.alias("other").select("n", "list"), 0),
        (lambda frame: frame.sparkSession.sql("select * from {frame}", frame=frame), 0),
        (lambda frame: frame.where("day = 1"), 0),
        (lambda frame: frame.unionByName(frame.where("false")), 0),
    ],
)
def test_a_frame_that_was_changed_first_gives_its_own_values(spark, directory, transform, offset):
    copied = append_copy(transform(spark.read.parquet(str(directory))))
    assert copied.select(F.col("copy") - F.col("n")).distinct().collect() == [(offset,)]


def test_a_file_with_fewer_rows_than_expected_is_named(directory):
    with pytest.raises(InputError, match=r"a\.parquet changed while"):
        RowLookup(SCHEMA).read_columns(pa.array([(directory / "day=0/a.parquet").as_uri()]), pa.array([ROW_COUNT]))
