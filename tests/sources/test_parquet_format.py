import datetime
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlspark import InputError
from mlspark.engine import frames
from mlspark.sources import parquet_schemas
from mlspark.sources.reading import read_source
from mlspark.sources.source import Source

TIMESTAMP = datetime.datetime(2027, 1, 3, 4, 5, 6, 7)
UTC_TIMESTAMP = TIMESTAMP.replace(tzinfo=datetime.UTC)


def write_file(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def read_path(spark, path):
    return read_source(spark, Source([str(path)]))


@pytest.fixture(params=["driver", "executors"])
def any_footer_route(request, monkeypatch):
    if request.param == "executors":
        monkeypatch.setattr(parquet_schemas, "MAX_DRIVER_FOOTER_COUNT", 0)


def test_columns_whose_types_differ_between_files_keep_their_values(spark, tmp_path, any_footer_route):
    # Each column: the first file's value and type, then the second file's.
    cases = {
        "null_text": (None, pa.null(), "a", pa.string()),
        "text_null": ("a", pa.string(), None, pa.null()),
        "nan_text": (None, pa.float64(), "a", pa.string()),
        "nan_id": (None, pa.float64(), 2**60 + 1, pa.int64()),
        "text_number": (None, pa.string(), 1.5, pa.float64()),
        "always_null": (None, pa.null(), None, pa.null()),
        "null_nanos": (None, pa.null(), TIMESTAMP, pa.timestamp("ns")),
        "empty_list": ([], pa.list_(pa.null()), ["a"], pa.list_(pa.string())),
        "nanos_micros": (TIMESTAMP, pa.timestamp("ns"), TIMESTAMP, pa.timestamp("us")),
        "utc_nanos": (UTC_TIMESTAMP, pa.timestamp("us", "UTC"), UTC_TIMESTAMP, pa.timestamp("ns", "UTC")),
        "uint64": (-1, pa.int64(), 2**64 - 1, pa.uint64()),
        "uint32": (2**32 - 1, pa.uint32(), -1, pa.int8()),
        "int_float": (2**24 + 1, pa.int32(), 0.5, pa.float32()),
        "long_double": (2**53, pa.int64(), 0.5, pa.float64()),
        "int_decimal": (2**62, pa.int64(), Decimal("0.25"), pa.decimal128(3, 2)),
        "long_list": ([1], pa.list_(pa.int64()), [0.5], pa.list_(pa.float64())),
        "struct": ({"a": 1, "b": None}, None, {"b": "x", "a": 0.5}, None),
        "新 列.x": (None, pa.null(), "a", pa.string()),
    }
    for day in (0, 1):
        columns = {name: pa.array([case[2 * day]], case[2 * day + 1]) for name, case in cases.items()}
        write_file(tmp_path / f"day={day}/a.parquet", **columns)
    actual = read_path(spark, tmp_path).toArrow().sort_by("day").to_pydict()
    assert actual == {name: [case[0], case[2]] for name, case in cases.items()} | {"day": [0, 1]}


def test_a_nanosecond_column_that_the_last_file_lacks(spark, tmp_path, any_footer_route):
    write_file(tmp_path / "a.parquet", n=[1, 2], at=pa.array([1999, -1], pa.timestamp("ns")))
    write_file(tmp_path / "b.parquet", n=[3])
    epoch, microsecond = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)
    actual = sorted(map(tuple, read_path(spark, tmp_path).collect()))
    assert actual == [(1, epoch + microsecond), (2, epoch - microsecond), (3, None)]


def test_reading_files_without_nanoseconds_changes_no_setting(spark, tmp_path, any_footer_route):
    write_file(tmp_path / "a.parquet", n=[1], at=[TIMESTAMP])
    session = spark.newSession()
    expected = session.conf.getAll
    assert read_path(session, tmp_path).first().at == TIMESTAMP
    assert session.conf.getAll == expected


def test_nested_nanoseconds_are_readable_in_a_new_session(spark, tmp_path, any_footer_route):
    write_file(tmp_path / "a.parquet", times=pa.array([[1999]], pa.list_(pa.timestamp("ns"))))
    assert read_path(spark.newSession(), tmp_path).first().times == [1999]


def test_a_file_whose_only_column_is_null_keeps_its_rows(spark, tmp_path):
    write_file(tmp_path / "a.parquet", s=[None, None])
    write_file(tmp_path / "b.parquet", s=["a"])
    assert sorted(str(row.s) for row in read_path(spark, tmp_path).collect()) == ["None", "None", "a"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([2**53 + 1], [0.5], r"a\.parquet has integers in it that are too long"),
        ([[{"id": -(2**63)}]], [[{"id": 0.5}]], r"a\.parquet has integers in it that are too long"),
        (pa.array([2**64 - 1], pa.uint64()), [0.5], r"decimal\(20,0\) in some files and double"),
        (pa.array([TIMESTAMP], pa.timestamp("ns")), [5], "timestamp_ntz in some files and bigint"),
        ([TIMESTAMP], [UTC_TIMESTAMP], "timestamp_ntz in some files and timestamp in"),
    ],
)
def test_a_lossy_merge_is_refused(spark, tmp_path, monkeypatch, first, second, message):
    monkeypatch.setattr(parquet_schemas, "MAX_DRIVER_FOOTER_COUNT", 0)
    write_file(tmp_path / "a.parquet", x=first)
    write_file(tmp_path / "b.parquet", x=second)
    with pytest.raises(InputError, match=message):
        read_path(spark, tmp_path)


def test_uint64_ids_are_exact(spark, tmp_path, any_route):
    ids = [0, 2**63, 2**64 - 1]
    write_file(tmp_path / "a.parquet", id=pa.array(ids, pa.uint64()))
    batches = frames.scan_columns(read_path(spark, tmp_path), ["id"]).collect()
    assert pa.Table.from_batches(batches)["id"].to_pylist() == ids


@pytest.mark.parametrize("suffix", [".parquet", ""])
def test_a_part_of_zero_bytes_is_refused(spark, tmp_path, suffix, any_footer_route):
    write_file(tmp_path / f"part-1{suffix}", n=[1])
    (tmp_path / f"part-0{suffix}").touch()
    with pytest.raises(InputError, match=f"part-0{suffix} as Parquet: it has 0 bytes"):
        read_path(spark, tmp_path)


def test_empty_marker_files_are_not_parts(spark, tmp_path):
    write_file(tmp_path / "a.parquet", n=[1])
    for name in ("_SUCCESS", "READY", "load.done"):
        (tmp_path / name).touch()
    assert read_path(spark, tmp_path).collect() == [(1,)]


def test_many_files_on_a_hadoop_file_system(spark, viewfs_root):
    directory = viewfs_root / uuid.uuid4().hex
    file_count = parquet_schemas.MAX_DRIVER_FOOTER_COUNT + 1
    for index in range(file_count):
        write_file(directory / f"a b [{index}] 100%.parquet", n=[index], note=["a" if index % 8 else None])
    frame = read_path(spark, f"viewfs://test/data/{directory.name}")
    assert sorted(frame.collect()) == [(index, "a" if index % 8 else None) for index in range(file_count)]


def test_widening_that_sparks_reader_supports_keeps_the_direct_route(spark, tmp_path):
    write_file(tmp_path / "day=1/a.parquet", n=pa.array([1], pa.int32()))
    write_file(tmp_path / "day=2/a.parquet", n=[2**40], added=[0.5])
    assert frames.try_fast_scan(read_path(spark, tmp_path), ["n", "added", "day"]) is not None


def test_files_outside_the_directory_structure_are_not_read(spark, tmp_path):
    write_file(tmp_path / "partitioned/day=1/a.parquet", n=[1])
    write_file(tmp_path / "partitioned/backup.parquet", n=["other"])
    assert read_path(spark, tmp_path / "partitioned").collect() == [(1, 1)]
    write_file(tmp_path / "flat/archive/old.parquet", n=[0])
    with pytest.raises(InputError, match=r"only in subdirectories: .*old\.parquet"):
        read_path(spark, tmp_path / "flat")
    write_file(tmp_path / "flat/a.parquet", n=[1])
    write_file(tmp_path / "flat/HIVE_UNION_SUBDIR_1/a.parquet", n=[2])
    assert sorted(read_path(spark, tmp_path / "flat").collect()) == [(1,), (2,)]
