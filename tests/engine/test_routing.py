"""Tables, queries and settings on which an imitation of Spark's reader is easily wrong."""

import datetime
import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from py4j.protocol import Py4JError
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F
from pyspark.sql import types as sql
from pyspark.sql.pandas.types import from_arrow_type

from mlspark import InputError
from mlspark.engine import frames
from mlspark.engine.parquet.columns import ALLOWED_CONVERSIONS
from mlspark.engine.read_routes import record_read_routes
from mlspark.engine.spark import assembler, parquet_plan
from mlspark.engine.spark.read_settings import DISABLED_FAST_PATHS_SETTING
from tests.engine.scans import assert_route_matches_spark, override_settings, plan_scan, scan_rows


def write_columns(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.fixture
def regions(tmp_path):
    for region in range(2):
        write_columns(tmp_path / f"region={region}/a.parquet", x=[region, 7], s=["猫", None], tags=[["a"], ["b", "c"]])
    return str(tmp_path)


@pytest.fixture(params=["direct", "ranged"])
def fast_route(request, spark):
    with override_settings(spark, {DISABLED_FAST_PATHS_SETTING: "direct" if request.param == "ranged" else ""}):
        yield request.param


def test_a_partition_column_may_be_selected_in_another_letter_case(spark, regions, fast_route):
    frame = spark.sql("SELECT x, REGION FROM {table}", table=spark.read.parquet(regions))
    assert sorted(assert_route_matches_spark(frame, ["x", "REGION"], fast_route)) == [(0, 0), (1, 1), (7, 0), (7, 1)]


def test_the_files_are_those_that_spark_selects(spark, regions, tmp_path, fast_route):
    def read(*paths):
        return spark.read.schema("x long").parquet(*paths)

    for name in ("backup.parquet", "region=0/_metadata", "region=1/_temporary/a.parquet"):
        write_columns(tmp_path / name, x=[99])
    assert len(assert_route_matches_spark(read(regions), ["x", "region"], fast_route)) == 4
    assert len(assert_route_matches_spark(read(*[f"{regions}/region=0"] * 2), ["x"], fast_route)) == 4
    write_columns(tmp_path / "region=0/nested/a.parquet", x=[98])
    assert_route_matches_spark(read(regions), ["x"], fast_route)
    assert_route_matches_spark(read(regions).where("region = 0"), ["x", "region"], fast_route)


def test_a_filter_on_concatenated_partition_columns_sees_their_declared_types(spark, tmp_path):
    for month in ("08", "09", "10", "11"):
        write_columns(tmp_path / f"year=2026/month={month}/a.parquet", x=range(10))
    frame = spark.read.schema("x long, year int, month string").parquet(str(tmp_path))
    assert len(assert_route_matches_spark(frame.where("year || month <= '202610'"), ["x", "month"], "direct")) == 30


def test_a_subquery_is_evaluated_by_spark(spark, regions):
    query = "SELECT * FROM {table} WHERE region = (SELECT max(region) FROM {table})"
    frame = spark.sql(query, table=spark.read.parquet(regions))
    assert len(assert_route_matches_spark(frame, ["x", "tags"], "spark")) == 2


def test_field_ids_are_matched_by_spark(spark, tmp_path):
    fields = [pa.field(name, pa.int64(), metadata={"PARQUET:field_id": str(n)}) for n, name in enumerate("ab", 1)]
    pq.write_table(pa.table([[1], [2]], schema=pa.schema(fields)), tmp_path / "a.parquet")
    schema = sql.StructType([sql.StructField("a", sql.LongType(), metadata={"parquet.field.id": 2})])
    assert assert_route_matches_spark(spark.read.schema(schema).parquet(str(tmp_path)), ["a"], "direct") == [(1,)]
    with override_settings(spark, {"spark.sql.parquet.fieldId.read.enabled": "true"}):
        assert assert_route_matches_spark(spark.read.schema(schema).parquet(str(tmp_path)), ["a"], "spark") == [(2,)]


def test_case_sensitive_names_are_matched_by_spark(spark, tmp_path):
    write_columns(tmp_path / "a.parquet", a=[1], A=[2], B=[3])
    with override_settings(spark, {"spark.sql.caseSensitive": "true"}):
        frame = spark.read.schema("a long, A long, b long").parquet(str(tmp_path))
        assert assert_route_matches_spark(frame, ["a", "A", "b"], "spark") == [(1, 2, None)]
    record, _ = plan_scan(spark.read.schema("a long").parquet(str(tmp_path)), ["a"])
    assert record == {"route": "spark", "reason": "2 stored columns match the name 'a'", "columns": ["a"]}


def test_corrupt_files_are_ignored_by_spark_on_request(spark, regions, tmp_path):
    (tmp_path / "region=0/b.parquet").write_bytes(b"not Parquet at all")
    frame = spark.read.schema("x long").option("ignoreCorruptFiles", "True").parquet(regions)
    assert len(assert_route_matches_spark(frame, ["x"], "spark")) == 4
    with override_settings(spark, {"spark.sql.files.ignoreCorruptFiles": "True"}):
        assert len(assert_route_matches_spark(spark.read.schema("x long").parquet(regions), ["x"], "spark")) == 4


@pytest.mark.parametrize(
    ("name", "value", "expected_route"),
    [
        ("spark.sql.files.ignoreMissingFiles", "FALSE", "direct"),
        ("spark.sql.files.ignoreMissingFiles", "true", "spark"),
        ("spark.sql.parquet.binaryAsString", "true", "spark"),
        ("spark.sql.parquet.futureSetting", "secret", "spark"),
        ("spark.sql.parquet.compression.codec", "zstd", "direct"),
        ("parquet.encryption.key.list", "secret", "spark"),
        (DISABLED_FAST_PATHS_SETTING, "ranged, direct", "spark"),
    ],
)
def test_only_allowed_settings_take_a_fast_route(spark, regions, name, value, expected_route):
    frame = spark.read.schema("x long").parquet(regions)
    with override_settings(spark, {name: value}):
        record, _ = plan_scan(frame, ["x"])
    assert record["route"] == expected_route
    assert "secret" not in json.dumps(record)


def test_an_unknown_option_or_hadoop_setting_is_named(spark, regions):
    reader = spark.read.schema("x long")
    hadoop_conf = spark._jsc.hadoopConfiguration()
    hadoop_conf.set("parquet.read.filter", "anything")
    try:
        assert "parquet.read.filter" in plan_scan(reader.parquet(regions), ["x"])[0]["reason"]
    finally:
        hadoop_conf.unset("parquet.read.filter")
    assert "future" in plan_scan(reader.option("future", "1").parquet(regions), ["x"])[0]["reason"]


def test_large_variable_width_types_reach_tasks_with_32_bit_offsets(spark, regions):
    def describe_types(batch):
        return [pa.array([str(batch.schema.types)] * len(batch)), batch["tags"]]

    expected_types = [pa.string(), pa.list_(pa.field("element", pa.string()))]
    outputs = [sql.StructField("types", sql.StringType()), sql.StructField("copy", sql.ArrayType(sql.StringType()))]
    with override_settings(spark, {"spark.sql.execution.arrow.useLargeVarTypes": "true"}):
        frame = spark.read.parquet(regions).limit(9)
        batches = frames.scan_columns(frame, ["s", "tags"])
        assert all(batch.schema.types == expected_types for batch in batches.collect())
        assert (
            frames.to_frame(batches, frame.select("s", "tags").schema).collect() == frame.select("s", "tags").collect()
        )
        rows = frames.with_columns(frame, ["s", "tags"], describe_types, outputs).collect()
        assert [(row.types, row.copy) for row in rows] == [(str(expected_types), row.tags) for row in rows]


def test_every_allowed_conversion_gives_the_values_that_spark_gives(spark, tmp_path, fast_route):
    def create_values(data_type):
        if pa.types.is_null(data_type):
            return pa.nulls(3)
        if pa.types.is_integer(data_type):
            limits = np.iinfo(data_type.to_pandas_dtype())
            return pa.array([limits.min, None, limits.max], data_type)
        if pa.types.is_floating(data_type):
            return pa.array([0.1, None, float("nan")], data_type)
        return pa.array([True, None, False] if data_type == pa.bool_() else ["猫", None, ""], data_type)

    columns, schema = {}, sql.StructType()
    for stored_type, requested_types in ALLOWED_CONVERSIONS.items():
        for requested_type in requested_types:
            name, values = f"{stored_type} as {requested_type}", create_values(stored_type)
            columns |= {name: values, f"list of {name}": pa.ListArray.from_arrays([0, 0, 1, 3], values)}
            schema.add(name, from_arrow_type(requested_type))
            schema.add(f"list of {name}", sql.ArrayType(from_arrow_type(requested_type)))
    for use_dictionary in (False, True):
        pq.write_table(pa.table(columns), tmp_path / f"{use_dictionary}.parquet", use_dictionary=use_dictionary)
    assert (
        len(assert_route_matches_spark(spark.read.schema(schema).parquet(str(tmp_path)), schema.names, fast_route)) == 6
    )


def test_any_other_stored_type_is_read_by_spark(spark, tmp_path, fast_route):
    write_columns(tmp_path / "a.parquet", narrow=pa.array([300], pa.int32()), day=[datetime.date(1970, 1, 3)])
    frame = spark.read.schema("narrow byte, day int").parquet(str(tmp_path))
    assert assert_route_matches_spark(frame, ["narrow"], "spark") == [(44,)]
    assert assert_route_matches_spark(frame, ["day"], "spark") == [(2,)]


def test_old_dates_and_int96_timestamps_are_read_by_spark(spark, tmp_path):
    frame = spark.sql("SELECT DATE'1000-01-01' day, TIMESTAMP'1000-01-01' time, 1 n")
    settings = {f"spark.sql.parquet.{name}RebaseModeInWrite": "LEGACY" for name in ("datetime", "int96")}
    with override_settings(spark, settings):
        frame.write.parquet(str(tmp_path / "table"))
        frame = spark.read.parquet(str(tmp_path / "table"))
        assert assert_route_matches_spark(frame, ["day"], "spark") == [(datetime.date(1000, 1, 1),)]
        assert plan_scan(frame, ["time"])[0]["route"] == "spark"
        assert_route_matches_spark(frame, ["n"], "direct")


def test_catalog_tables_keep_their_padding_defaults_and_buckets(spark, tmp_path):
    name = f"table_{uuid.uuid4().hex}"
    write_columns(tmp_path / "day=1/a.parquet", n=[1], code=["a"])
    columns = "n LONG, code CHAR(3), added INT DEFAULT 5, day INT"
    spark.sql(f"CREATE TABLE {name} ({columns}) USING parquet PARTITIONED BY (day) LOCATION '{tmp_path}'")
    spark.catalog.recoverPartitions(name)
    spark.range(4).write.bucketBy(2, "id").saveAsTable(f"{name}_bucketed")
    try:
        assert assert_route_matches_spark(spark.table(name), ["n", "day"], "direct") == [(1, 1)]
        assert assert_route_matches_spark(spark.table(name), ["code"], "spark") == [("a  ",)]
        assert assert_route_matches_spark(spark.table(name), ["added"], "spark") == [(5,)]
        assert_route_matches_spark(spark.table(f"{name}_bucketed"), ["id"], "spark")
    finally:
        spark.sql(f"DROP TABLE {name}")
        spark.sql(f"DROP TABLE {name}_bucketed")


def test_a_file_with_an_encrypted_footer_is_read_by_spark(spark, tmp_path, fast_route):
    (tmp_path / "a.parquet").write_bytes(b"PARE" + bytes(20) + b"PARE")
    record, _ = plan_scan(spark.read.schema("x long").parquet(str(tmp_path)), ["x"])
    assert (record["route"], record["reason"]) == ("spark", "the footer is encrypted")


@pytest.mark.parametrize("has_page_checksums", [True, False])
def test_a_file_that_spark_wrote_with_overwritten_bytes_is_named(spark, tmp_path, fast_route, has_page_checksums):
    writer = spark.range(20_000, numPartitions=1).select(F.rand(0).alias("x")).write
    writer.option("parquet.page.write-checksum.enabled", has_page_checksums).parquet(str(tmp_path / "table"))
    (path,) = (tmp_path / "table").glob("part-*")
    assert len(assert_route_matches_spark(spark.read.parquet(str(path.parent)), ["x"], fast_route)) == 20_000
    with path.open("r+b") as file:
        file.seek(80_000)
        file.write(b"U" * 512)
    record, batches = plan_scan(spark.read.parquet(str(path.parent)), ["x"])
    assert record["route"] == fast_route
    with pytest.raises(InputError if fast_route == "direct" else OSError, match=path.name):
        batches.collect()


def test_a_failing_private_api_falls_back_to_spark(spark, regions, monkeypatch):
    def raise_error(*_):
        raise Py4JError("Method does not exist")

    monkeypatch.setattr(parquet_plan, "list_scan_files", raise_error)
    monkeypatch.setattr(assembler, "_find_assembler_call", raise_error)
    frame = VectorAssembler(inputCols=["x"], outputCol="features").transform(spark.read.parquet(regions))
    assert len(assert_route_matches_spark(frame, ["features"], "spark")) == 4
    assert len(assert_route_matches_spark(frame, ["x"], "spark")) == 4


def test_each_recorder_receives_the_decisions_made_inside_it(spark, regions):
    frame = spark.read.parquet(regions)
    with record_read_routes() as outer:
        frames.scan_columns(frames.select_columns(frame, ["x"], ["y"]), ["y"])
        with record_read_routes() as inner:
            frames.scan_columns(frame.limit(1), ["s"])
    scan_rows(frame, ["x"])
    assert [(record["route"], record["columns"]) for record in outer] == [("direct", ["x"]), ("spark", ["s"])]
    assert json.loads(json.dumps(inner)) == outer[1:]
