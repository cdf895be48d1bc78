"""Every route against Spark's own rows, on generated layouts, schemas, settings and queries.

MLSPARK_DIFFERENTIAL_TABLES sets the number of generated tables, for a longer run.
"""

import datetime
import os
from collections import Counter
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as sql
from pyspark.sql.pandas.types import to_arrow_type

from mlspark import InputError
from mlspark.engine import frames
from mlspark.engine.parquet import fetches, splits
from mlspark.engine.read_routes import record_read_routes
from mlspark.engine.spark.read_settings import DISABLED_FAST_PATHS_SETTING
from tests.engine.scans import collect_rows, collect_spark_rows, format_rows, override_settings, plan_scan

TABLE_COUNT = int(os.environ.get("MLSPARK_DIFFERENTIAL_TABLES", "16"))
QUERIES_PER_TABLE = 3

SERIALIZED_VECTORS = [VectorUDT().serialize(vector) for vector in (Vectors.dense(1, 0), Vectors.sparse(3, [1], [2]))]
STRINGS = ["", "猫", "a b", "null"]
# Each column's table type, its values, and other types that a file may store it as.
COLUMNS = {
    "long": (sql.LongType(), [0, 1, 100], [pa.int32(), pa.int8(), pa.uint32(), pa.uint8(), pa.uint64()]),
    "Short": (sql.ShortType(), [0, 7], [pa.int8(), pa.int32()]),
    "a.b": (sql.DoubleType(), [0, 1, -3], [pa.float32(), pa.int32()]),
    "浮点": (sql.FloatType(), [0.1, -0.0, float("nan"), float("inf")], []),
    "flag": (sql.BooleanType(), [True, False], []),
    "text": (sql.StringType(), STRINGS, [pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())]),
    "bytes": (sql.BinaryType(), [b"\xff\0", b""], [pa.large_binary()]),
    "words": (sql.ArrayType(sql.StringType()), [[], ["a", None], STRINGS], [pa.large_list(pa.large_string())]),
    "pair": (sql.ArrayType(sql.DoubleType()), [[1, 2], [0, None]], [pa.list_(pa.float32()), pa.list_(pa.int32())]),
    "vector": (VectorUDT(), SERIALIZED_VECTORS, []),
    "day": (sql.DateType(), [datetime.date(1500, 3, 1), datetime.date(2027, 1, 1)], []),
}
PARTITION_VALUES = [
    ["1", "2", "-3", "__HIVE_DEFAULT_PARTITION__"],
    ["007", "a%3Ab", "东 西", "x, range%3A 0-1", "null"],
    ["2027-01-01", "1500-03-01", "__HIVE_DEFAULT_PARTITION__"],
    ["1.5", "2"],
    ["3000000000", "0"],
]
EXTRA_FILES = ["backup.parquet", "_metadata", "{}/_common_metadata", "{}/.hidden", "{}/nested/a.parquet", "{}/b.txt"]
OPTIONS = [
    {"mergeSchema": "true"},
    {"pathGlobFilter": "*0.parquet"},
    {"recursiveFileLookup": "true"},
    {"modifiedAfter": "2000-01-01T00:00:00"},
    {"ignoreCorruptFiles": "False"},
    {"IGNOREMISSINGFILES": "true"},
    {"datetimeRebaseMode": "LEGACY"},
]
SETTINGS = [
    {"spark.sql.caseSensitive": "true"},
    {"spark.sql.parquet.binaryAsString": "true"},
    {"spark.sql.parquet.enableVectorizedReader": "false"},
    {"spark.sql.parquet.mergeSchema": "true", "spark.sql.parquet.respectSummaryFiles": "true"},
    {"spark.sql.parquet.datetimeRebaseModeInRead": "LEGACY", "spark.sql.legacy.parquet.nanosAsLong": "true"},
    {"spark.sql.parquet.filterPushdown": "false", "spark.sql.parquet.columnarReaderBatchSize": "3"},
    {"spark.sql.files.maxPartitionBytes": "900", "spark.sql.files.openCostInBytes": "0"},
    {"spark.sql.sources.partitionColumnTypeInference.enabled": "false"},
    {"spark.sql.sources.useV1SourceList": ""},
    {"spark.sql.execution.arrow.useLargeVarTypes": "true"},
    {"spark.sql.execution.arrow.compression.codec": "zstd"},
    {"spark.sql.session.timeZone": "Asia/Shanghai", "spark.sql.ansi.enabled": "false"},
]
ROW_OPERATIONS = [
    lambda frame: frame.where("id % 3 = 1"),
    lambda frame: frame.where("id > 1010"),
    lambda frame: frame.where(F.rand(1) < 0.5),
    lambda frame: frame.sample(0.5, 1),
    lambda frame: frame.orderBy("id").limit(5),
    lambda frame: frame.withColumn("id", F.col("id") + 1),
    lambda frame: frame.toDF(*reversed(frame.columns)),
    lambda frame: frame.select(*(frames.get_column(name.upper()) for name in frame.columns)),
    lambda frame: frame.union(frame),
    lambda frame: frame.alias("other").hint("unknown"),
]
PARTITION_FILTERS = [
    "{0} IS NOT NULL",
    "{0} IS NULL OR string({0}) > '1'",
    "string({0}) < '2' OR id = 1",
    "length(string({0})) > 99",
    "{0} = (SELECT max({0}) FROM {{table}})",
]


def generate_file(random, path, column_names, first_id):
    row_count = random.choice([0, 1, 20, 40])
    columns = {"id": pa.array(range(first_id, first_id + row_count), pa.int64())}
    for name in column_names:
        data_type, values, other_types = COLUMNS[name]
        stored_type = random.choice(other_types) if other_types and random.random() < 0.25 else to_arrow_type(data_type)
        if random.random() < 0.9:
            stored_name = name.swapcase() if random.random() < 0.1 else name
            columns[stored_name] = pa.array(random.choices([*values, None], k=row_count), stored_type)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.table(dict(random.sample(list(columns.items()), len(columns)))),
        path,
        row_group_size=random.choice([3, 16, 100]),
        compression=random.choice(["none", "snappy", "gzip", "zstd", "lz4"]),
        use_dictionary=random.random() < 0.5,
        data_page_version=random.choice(["1.0", "2.0"]),
        write_page_checksum=random.random() < 0.5,
        use_compliant_nested_type=random.random() < 0.8,
    )


def generate_table(spark, random, root):
    """Write a table below `root`, and return its data schema and its partition columns."""
    column_names = random.sample(list(COLUMNS), random.randint(3, 8))
    schema = sql.StructType([sql.StructField("id", sql.LongType())])
    for name in column_names:
        schema.add(name, COLUMNS[name][0])
    # "flag" may also be a stored column, which the partition column then hides.
    domains = {
        name: random.choice(PARTITION_VALUES) for name in random.sample(["p", "Q", "flag"], random.randint(0, 2))
    }
    directories = [
        "/".join(f"{name}={random.choice(values)}" for name, values in domains.items()) or "."
        for _ in range(random.randint(1, 5))
    ]
    extra_files = [name.format(directories[0]) for name in EXTRA_FILES if random.random() < 0.15]
    paths = [f"{directory}/part-{index}.parquet" for index, directory in enumerate(directories)] + extra_files
    for index, path in enumerate(paths):
        generate_file(random, root / path, column_names, 1000 * index)
    if random.random() < 0.15:
        (root / directories[0] / "empty.parquet").touch()
    if random.random() < 0.3:
        # Spark's own files have side files, and may have the legacy list layout.
        with override_settings(spark, {"spark.sql.parquet.writeLegacyFormat": random.choice(["true", "false"])}):
            copy = spark.read.schema(schema).parquet(str(root / paths[0])).withColumn("id", F.col("id") + 500)
            copy.write.mode("append").parquet(str(root / directories[0]))
    return schema, list(domains)


def generate_query(spark, random, root, schema, partition_names):
    reader = spark.read.options(**random.choice(OPTIONS) if random.random() < 0.3 else {})
    if random.random() < 0.8:
        reader = reader.schema(sql.StructType([field for field in schema if field.name not in partition_names]))
    frame = reader.parquet(*[str(root)] * random.choice([1, 1, 1, 2]))
    if (partitions := [name for name in partition_names if name in frame.columns]) and random.random() < 0.4:
        condition = random.choice(PARTITION_FILTERS).format(random.choice(partitions))
        frame = spark.sql(f"SELECT * FROM {{table}} WHERE {condition}", table=frame)
    if random.random() < 0.4:
        frame = random.choice(ROW_OPERATIONS)(frame)
    # A single column of these types would send most queries to Spark.
    rare_types = (sql.DateType, sql.StructType)
    names = [
        field.name for field in frame.schema if not isinstance(field.dataType, rare_types) or random.random() < 0.3
    ]
    return frame, random.sample(names, random.randint(1, len(names)))


def copy_columns(frame, names):
    """Return the route and a function that collects `names` after they passed through a UDF."""
    outputs = [sql.StructField(f"copy{index}", frame.schema[name].dataType) for index, name in enumerate(names)]
    with record_read_routes() as routes:
        copied = frames.with_columns(frame, names, lambda batch: batch.columns, outputs)
    route = "row_lookup in a UDF" if routes else None
    return route, lambda: copied.select([field.name for field in outputs]).collect()


def plan_routes(frame, names):
    """Map each route that can be taken, as the faster ones are disabled, to a function that collects its rows."""
    collectors = {}
    for disabled in ("", "direct", "direct,ranged"):
        with override_settings(frame.sparkSession, {DISABLED_FAST_PATHS_SETTING: disabled}):
            record, batches = plan_scan(frame, names)
        assert "raised" not in record["reason"]
        if record["route"] == "spark" and collectors:
            break
        collectors.setdefault(record["route"], lambda batches=batches: collect_rows(batches))
        if record["route"] == "spark":
            break
    route, collect = copy_columns(frame, names)
    return collectors | ({route: collect} if route else {})


def test_every_route_returns_the_rows_that_spark_returns(spark, tmp_path, monkeypatch):
    for module, name, value in (
        # Exactly the requested chunks are fetched, in several ranges each.
        (fetches, "_MAX_GAP_BYTES", 0),
        (fetches, "MAX_RANGE_BYTES", 700),
        (splits, "_MIN_TASK_BYTES", 1),
    ):
        monkeypatch.setattr(module, name, value)
    counts = Counter()
    for seed in range(TABLE_COUNT):
        random, root = Random(seed), tmp_path / f"表 {seed}%20"
        schema, partition_names = generate_table(spark, random, root)
        for query_index in range(QUERIES_PER_TABLE):
            with override_settings(spark, random.choice(SETTINGS) if random.random() < 0.35 else {}):
                compare_routes(spark, random, root, schema, partition_names, counts, f"{seed=}, {query_index=}")
    print("Comparisons of non-empty results:", dict(counts))
    assert counts["invalid query"] + counts["failing read"] < TABLE_COUNT
    assert min(counts["direct"], counts["ranged"]) >= 0.75 * TABLE_COUNT
    assert min(counts["row_lookup in a UDF"], counts["spark"]) >= TABLE_COUNT / 4


def compare_routes(spark, random, root, schema, partition_names, counts, label):
    try:
        frame, names = generate_query(spark, random, root, schema, partition_names)
    except PySparkException, Py4JJavaError:
        counts["invalid query"] += 1
        return
    collectors = plan_routes(frame, names)
    try:
        expected = collect_spark_rows(frame, names)
    except PySparkException, Py4JJavaError:
        counts["failing read"] += 1
        for collect in collectors.values():
            with pytest.raises((PySparkException, Py4JJavaError, InputError)):
                collect()
        return
    for route, collect in collectors.items():
        assert format_rows(collect()) == expected, f"{route}: {label}"
        counts[route] += bool(expected)
