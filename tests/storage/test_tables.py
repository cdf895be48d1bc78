import datetime
import shutil

import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

from mlspark.engine import frames
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.storage.tables import read_small_table, write_parquet, write_partitioned


def test_partition_directories_and_rows_match_spark(spark, tmp_path):
    shops = ["007", "东/西: 100%", None, "", "a=b'[c]{d}^#?*\\\"\t", "007", "..", "x y+z"]
    days = [datetime.date(2027, 1, 1 + index % 5) for index in range(len(shops))]
    batch = pa.record_batch({"n": range(len(shops)), "dt": days, "店 铺": shops, "open": [True] * len(shops)})
    frame = frames.to_frame(RddBlocks.from_values(spark, [batch[:6], batch[6:]]), from_arrow_schema(batch.schema))
    names = ["dt", "店 铺", "open"]
    assert write_partitioned(frame, HadoopPath(spark, tmp_path / "actual"), names) == len(shops)
    frame.write.partitionBy(names).parquet(str(tmp_path / "expected"))
    actual, expected = (
        (
            {file.parent.relative_to(root) for file in root.rglob("part-*")},
            spark.read.parquet(str(root)).orderBy("n").collect(),
        )
        for root in (tmp_path / "actual", tmp_path / "expected")
    )
    assert actual == expected


def test_a_lazy_read_of_a_replaced_table_fails(spark, tmp_path):
    def write_tables(value):
        table = pa.table({"n": [value]})
        frame = frames.to_frame(RddBlocks.from_values(spark, table.to_batches()), from_arrow_schema(table.schema))
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        write_parquet(table, HadoopPath(spark, tmp_path / "out/small"))
        write_parquet(frame, HadoopPath(spark, tmp_path / "out/distributed"))
        return [spark.read.parquet(str(tmp_path / "out" / name)) for name in ("small", "distributed")]

    stale_frames = write_tables(1)
    write_tables(2)
    assert read_small_table(HadoopPath(spark, tmp_path / "out/small"))["n"].to_pylist() == [2]
    for frame in stale_frames:
        with pytest.raises(Exception, match=r"part-00000-[-0-9a-f]{36}\.parquet"):
            frames.scan_columns(frame, ["n"]).collect()
