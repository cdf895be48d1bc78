import datetime
import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlspark.batch.command import run_job


@pytest.fixture
def orders(tmp_path):
    """Day d has d baskets of the one item d; day 3 is absent."""
    for day in (1, 2, 4):
        (tmp_path / f"orders/dt=2027-01-0{day}").mkdir(parents=True)
        table = pa.table({"items": [[day]] * day, "n": range(day)})
        pq.write_table(table, tmp_path / f"orders/dt=2027-01-0{day}/a.parquet")
    return tmp_path / "orders"


def read_item_counts(result):
    return {row["items"][0]: row["count"] for row in result.rows("itemsets")}


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_run_writes_its_record_and_logs_progress_to_stderr(job, orders):
    result = job("fpgrowth", "--input", orders, "--where", "n > 0 AND dt < '2027-01-04'", "--min-count", 1)
    assert read_item_counts(result) == {2: 1}
    record = result.record
    assert (record["job"], record["status"], record["rows"]) == (
        "fpgrowth",
        "succeeded",
        {"read": 1, "used": 1, "rejected": 0},
    )
    assert record["options"]["min_support"] == 0.01
    assert 0 < record["stages"]["mine the itemsets"] < record["seconds"]
    assert "mine the itemsets" in result.stderr
    assert "mine the itemsets" not in result.stdout
    assert "itemsets (1 rows)" in result.stdout


def test_a_window_reads_only_its_days(job, orders):
    (orders / "dt=2027-01-04/a.parquet").write_bytes(b"PAR1 damaged")
    assert read_item_counts(job("fpgrowth", "--input", orders, "--where", "day(dt) = 2")) == {2: 2}
    result = job(
        "fpgrowth", "--input", orders, "--date", "2027/1/2", "--window", 2, "--min-count", 1, output="out-{date}"
    )
    assert read_item_counts(result._replace(directory=result.directory.with_name("out-2027-01-02"))) == {1: 1, 2: 2}


@pytest.mark.parametrize("subpath", ["", "dt={date}"])
def test_a_missing_day_is_named_unless_allowed(job, orders, subpath):
    arguments = "--input", orders / subpath, "--date", "20270104", "--window", 3
    assert "no rows for 2027-01-03" in job("fpgrowth", *arguments, status=2).stderr
    result = job("fpgrowth", *arguments, "--allow-missing-days")
    assert read_item_counts(result) == {2: 2, 4: 4}
    assert result.record["warnings"] == ["The input has no rows for 2027-01-03."]


@pytest.mark.parametrize(("zone", "hours"), [("Etc/GMT-14", 14), ("Etc/GMT+12", -12)])
def test_yesterday_follows_the_sessions_time_zone(job, spark, orders, zone, hours):
    def get_yesterday():
        return str((datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=hours - 24)).date())

    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        before = get_yesterday()
        message = job("fpgrowth", "--input", orders / "none-{date}", "--date", "yesterday", status=2).stderr
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert before in message or get_yesterday() in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--items-col", "itmes"], "no column 'itmes'. The columns are: items, n, dt."),
        (["--items-col", "n"], "must be an array"),
        (["--where", "m > 1"], "--where cannot be applied"),
        (["--where", "n >"], "--where cannot be applied"),
        (["--where", "n > 9"], "nothing to mine"),
        (["--where", "concat('x', n) > 1"], "cannot be evaluated on every row"),
        (["--date", "2027-02-30"], "--date takes a day"),
    ],
)
def test_input_error_exits_2_with_at_most_two_lines(job, orders, arguments, message):
    result = job("fpgrowth", "--input", orders, *arguments, status=2)
    error = result.stderr[result.stderr.index("error: ") :]
    assert message in error
    assert len(error.splitlines()) <= 2
    assert not result.directory.exists()


@pytest.mark.parametrize("output", ["table:bi.churn", "nosuchscheme://host/out"])
def test_an_output_that_is_no_directory_is_refused(spark, orders, capsys, output):
    assert run_job("fpgrowth", ["--input", str(orders), "--no-report", "--output", output]) == 2
    assert f"--output {output}" in capsys.readouterr().err


def test_failed_requirement_keeps_the_previous_output(job, orders, tmp_path):
    expected_files = snapshot_directory(
        job("fpgrowth", "--input", orders, "--min-count", 1, "--require", "itemsets==3,rows.read>=7").directory
    )
    result = job("fpgrowth", "--input", orders, "--min-count", 4, "--require", "itemsets>=3", status=3)
    assert "itemsets is 1, and must be >= 3" in result.stderr
    assert snapshot_directory(result.directory) == expected_files
    failed = json.loads((tmp_path / ".out.history/_failed/run.json").read_text())
    assert (failed["status"], failed["metrics"]["itemsets"]) == ("failed", 1)
    assert read_item_counts(job("fpgrowth", "--input", orders, "--min-count", 4)) == {4: 4}
    assert sorted(path.name for path in tmp_path.iterdir()) == [".out.history", "orders", "out"]
    assert pq.read_table(tmp_path / ".out.history/_previous/itemsets").num_rows == 3


def test_too_many_invalid_rows_fail_the_run_and_are_written(job, tmp_path):
    (tmp_path / "a.csv").write_text("order,sku\n1,a\n1,b\n2,a\n,b\n3,a,stray\n")
    arguments = "--input", tmp_path / "a.csv", "--basket-col", "order", "--item-col", "sku"
    assert "2 of 5 input rows cannot be used" in job("fpgrowth", *arguments, status=2).stderr
    assert sorted(pq.read_table(tmp_path / ".out.history/_failed/rejected")["reason"].to_pylist()) == [
        "the line has no basket id",
        "the row has more fields than the header | 3 | a | stray",
    ]
    assert job("fpgrowth", *arguments, "--max-rejected", 0.4).record["rows"] == {"read": 5, "used": 3, "rejected": 2}


def test_an_output_that_could_lose_the_users_files_is_refused_untouched(job, orders, tmp_path):
    for output in ("model", "runs/2027-01-03", "annotated", "annotated inside"):
        job("fpgrowth", "--input", orders, output=output)
    (tmp_path / "annotated/notes.txt").write_text("mine")
    (tmp_path / "annotated inside/rules/notes.txt").write_text("mine")
    (tmp_path / "own").mkdir()
    (tmp_path / "own/run.json").write_text("[]")
    (tmp_path / "link").symlink_to(orders)
    before = snapshot_directory(tmp_path)
    for output in (
        "orders",
        "orders/out",
        "link",
        "link/out",
        ".",
        "runs",
        "own",
        "own/run.json",
        "annotated",
        "annotated inside",
    ):
        assert "--output" in job("fpgrowth", "--input", orders, output=output, status=2).stderr
    for output in ("model", "model/model/out"):
        assert (
            "overlaps"
            in job("predict", "--model", tmp_path / "model", "--input", orders, output=output, status=2).stderr
        )
    assert "output of the fpgrowth job" in job("apriori", "--input", orders, output="model", status=2).stderr
    assert snapshot_directory(tmp_path) == before


def test_input_output_and_model_on_a_file_system_that_only_hadoop_opens(spark, viewfs_root):
    name = uuid.uuid4().hex
    (viewfs_root / name).mkdir()
    (viewfs_root / name / "in.txt").write_text("a b\na\n" * 2)
    root = f"viewfs://test/data/{name}"
    for _ in range(2):
        assert run_job("fpgrowth", ["--input", f"{root}/in.txt", "--output", f"{root}/out"]) == 0
    assert run_job("predict", ["--input", f"{root}/in.txt", "--model", f"{root}/out", "--output", f"{root}/next"]) == 0
    assert pq.read_table(viewfs_root / name / "next/predictions")["prediction"].to_pylist() == [[], ["b"]] * 2
    assert run_job("fpgrowth", ["--input", root, "--output", str(viewfs_root / name / "inside")]) == 2


def test_password_in_a_uri_is_redacted(job, tmp_path):
    result = job("fpgrowth", "--input", "nosuchfs://me:hunter2@bucket/orders", status=2)
    assert "nosuchfs://***@bucket" in result.stderr
    assert "hunter2" not in result.stderr


def test_a_run_records_only_the_files_of_its_days(job, orders):
    day = sorted(orders.iterdir())[0]
    (read,) = job("fpgrowth", "--input", orders, "--date", day.name.removeprefix("dt=")).record["inputs"]
    files = list(day.glob("*.parquet"))
    assert (read["files"], read["bytes"]) == (len(files), sum(file.stat().st_size for file in files))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("fpgrowth", ["--items-col", "itmes"], "no column 'itmes'"),
        ("tfidf", [], "no column 'text'"),
        ("svm", ["--test-input", "/nowhere"], "--test-input /nowhere does not exist"),
    ],
)
def test_dry_run_reports_input_errors_and_writes_nothing(job, orders, tmp_path, name, arguments, message):
    before = sorted(tmp_path.iterdir())
    assert message in job(name, "--input", orders, "--dry-run", *arguments, status=2).stderr
    assert sorted(tmp_path.iterdir()) == before
