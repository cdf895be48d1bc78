import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlspark import InputError
from mlspark.batch.inputs.date_window import parse_day
from mlspark.batch.inputs.selection import apply_filter, read_days
from mlspark.batch.options import JobOptions
from mlspark.engine import frames
from mlspark.sources.source import MALFORMED, Source

DAY = datetime.date(2027, 1, 13)
WINDOW = [datetime.date(2027, 1, 12), DAY]


def write_file(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def select_rows(spark, path, days=(), where=None, allow_missing_days=False):
    options = JobOptions(input=str(path), where=where, date_col="dt", allow_missing_days=allow_missing_days)
    return apply_filter(read_days(spark, Source([str(path)]), options, list(days)), where)


def collect_ids(frame):
    return sorted(row.n for row in frame.collect())


@pytest.fixture
def shanghai_time(spark):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Shanghai")
    yield
    spark.conf.unset("spark.sql.session.timeZone")


def test_the_day_of_a_value(spark, shanghai_time):
    valid = ["2027-01-13", " 2027/1/13 ", "20270113", "2027.1.13", "2027年1月13日", "2027-01-13-08", "20270113 23:59"]
    valid += ["2027-01-13T23:59:59.5", "2027/1/13 8:15 PM", "2027-01-12T16:00:00Z", "2027-01-12 11:00:00-05:00"]
    valid += ["2027-01-14T00:30:00+09:00", "2027-01-12 16:00:00 UTC"]
    invalid = [None, "", "13-Jan-2027", "13/01/2027", "2027-02-30", "2027-01", "2027", "1799798400", "08:15:00"]
    invalid += ["2027-01-13 to 2027-01-20", "2027-01-131", "latest"]
    frame = spark.createDataFrame(pa.table({"dt": valid + invalid}))
    actual = dict(frame.select("dt", parse_day(frame, "dt")).collect())
    assert actual == dict.fromkeys(valid, DAY) | dict.fromkeys(invalid)
    timestamps = spark.sql("SELECT timestamp'2027-01-12T16:00:00Z' AS utc, timestamp_ntz'2027-01-13 23:00:00' AS local")
    assert timestamps.select(parse_day(timestamps, "utc"), parse_day(timestamps, "local")).first() == (DAY, DAY)


def test_rows_with_an_unrecognised_date_are_rejected(job, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("items,dt\n" + "a,2027-01-13\n" * 4 + "b,2027-01-12\n" + "c,13-Jan-2027\nd,\n")
    (tmp_path / "in/b.csv").write_text("items,dt\n" + "e,13.Jan.27\n" * 4)
    flags = "--input", tmp_path / "in", "--format", "csv", "--item-sep", "|", "--date", DAY
    assert "the row has no valid date (6)" in job("fpgrowth", *flags, status=2).stderr
    result = job("fpgrowth", *flags, "--max-rejected", 0.6)
    assert result.record["rows"] == {"read": 10, "used": 4, "rejected": 6}
    assert sorted(row["items"] for row in result.rows("rejected")) == list("cdeeee")


def test_two_files_with_different_date_formats_lose_no_row(spark, tmp_path):
    (tmp_path / "a.csv").write_text("n,dt\n1,2027-01-13\n")
    (tmp_path / "b.csv").write_text("n,dt\n2,13/01/2027\n")
    assert collect_ids(select_rows(spark, tmp_path, [DAY])) == [1, 2]


def test_a_window_with_only_unrecognised_dates_names_one(spark, tmp_path):
    write_file(tmp_path / "a.parquet", dt=["13-Jan-2027"])
    with pytest.raises(InputError, match="not recognised as dates, such as '13-Jan-2027'"):
        select_rows(spark, tmp_path, [DAY])


def test_partitions_without_a_valid_day_are_marked_unless_where_excludes_them(spark, tmp_path):
    for index, value in enumerate(["2027-01-11", "2027-01-12", "2027-01-13"]):
        write_file(tmp_path / f"dt={value}/a.parquet", n=[index])
    assert frames.try_fast_scan(select_rows(spark, tmp_path, WINDOW), ["n"]) is not None
    for index, value in enumerate(["13-Jan-2027", "__HIVE_DEFAULT_PARTITION__"], 3):
        write_file(tmp_path / f"dt={value}/a.parquet", n=[index])
    is_marked = {row.n: bool(row[MALFORMED]) for row in select_rows(spark, tmp_path, WINDOW).collect()}
    assert is_marked == {1: False, 2: False, 3: True, 4: True}
    assert collect_ids(select_rows(spark, tmp_path, WINDOW, "dt LIKE '2027%'")) == [1, 2]
    assert collect_ids(select_rows(spark, tmp_path, WINDOW, "n < 4")) == [1, 2, 3]


@pytest.mark.parametrize("content", ["n,s\n", "\n\n", None], ids=["header", "blank", "parquet"])
def test_a_day_whose_file_has_no_rows_is_missing(spark, tmp_path, content):
    if content is None:
        write_file(tmp_path / "2027-01-12/a", n=range(300))
        write_file(tmp_path / "2027-01-13/a", n=pa.array([], pa.int64()))
    else:
        for day, text in zip(WINDOW, ["n,s\n" + "".join(f"{n},a\n" for n in range(300)), content], strict=True):
            (tmp_path / str(day)).write_text(text)
    with pytest.raises(InputError, match=r"no rows for 2027-01-13\. To continue"):
        select_rows(spark, tmp_path / "{date}", WINDOW)
    with pytest.raises(InputError, match=r"no rows for 2027-01-13|blank"):
        select_rows(spark, tmp_path / "{date}", [DAY])
    assert collect_ids(select_rows(spark, tmp_path / "{date}", WINDOW, allow_missing_days=True)) == list(range(300))


def test_pruning_selects_the_rows_that_filtering_does(spark, tmp_path):
    for month in range(8, 12):
        write_file(
            tmp_path / f"year=2026/month={month:02d}/a.parquet", n=range(10 * month, 10 * month + 10), user=["x"] * 10
        )
    for condition, months in [
        ("year || month <= '202610'", [8, 9, 10]),
        ("length(month) = 2 AND month <> '11'", [8, 9, 10]),
        ("month = 9", [9]),
        ("month = '08' OR user = 'x'", [8, 9, 10, 11]),
        ("year = 2025", []),
    ]:
        expected = [10 * month + index for month in months for index in range(10)]
        assert collect_ids(select_rows(spark, tmp_path, where=condition)) == expected, condition


def test_a_condition_that_fails_on_a_partition_value_is_refused(spark, tmp_path):
    write_file(tmp_path / "shop=web/a.parquet", n=[1])
    with pytest.raises(InputError, match=r"--where cannot be applied.*'web'"):
        select_rows(spark, tmp_path, where="shop > 5")


def test_hive_union_subdirectories(spark, tmp_path):
    for day in (11, 12, 13):
        for branch in (1, 2):
            write_file(tmp_path / f"dt=2027-01-{day}/HIVE_UNION_SUBDIR_{branch}/a.parquet", n=[10 * day + branch])
    assert collect_ids(select_rows(spark, tmp_path, where="dt = '2027-01-13'")) == [131, 132]
    for path in (tmp_path, tmp_path / "dt={date}"):
        assert collect_ids(select_rows(spark, path, [DAY])) == [131, 132]
        assert collect_ids(select_rows(spark, path, WINDOW)) == [121, 122, 131, 132]


def test_a_partition_whose_only_file_has_zero_bytes_is_refused_if_selected(spark, tmp_path):
    for index, day in enumerate(WINDOW):
        write_file(tmp_path / f"dt={day}/shop=1/a.parquet", n=[index])
    (tmp_path / f"dt={DAY}/shop=2").mkdir()
    (tmp_path / f"dt={DAY}/shop=2/a.parquet").touch()
    with pytest.raises(InputError, match=r"shop=2/a\.parquet as Parquet: it has 0 bytes"):
        select_rows(spark, tmp_path, [DAY])
    assert collect_ids(select_rows(spark, tmp_path, WINDOW[:1])) == [0]
    assert collect_ids(select_rows(spark, tmp_path, [DAY], "shop = 1")) == [1]
