"""What publishing must not do: widen access, show old copies to a glob, mix two runs, or leave its files behind."""

import errno
import os
import signal
import stat
import struct
import subprocess
import sys
from unittest import mock

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlspark.batch.command import run_job
from mlspark.batch.outputs.publishing import Output
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.fpm import FPGrowthModel

ORDER_FLAGS = ("--basket-col", "order", "--item-col", "sku", "--max-rejected", 0.5)
ACL_ATTRIBUTE = "system.posix_acl_access"
STALLING_JOB = """
import sys, time
from mlspark.batch.command import run_job
from mlspark.batch.outputs.publishing import Output

def stall(output, record):
    print("staged", flush=True)
    time.sleep(600)

Output.publish = stall
raise SystemExit(run_job("stats", sys.argv[1:]))
"""


@pytest.fixture
def orders(table):
    return table("orders", order=[1, 1, 2, 2, None], sku=["a", "b", "a", "b", "c"])


def get_access(path):
    return stat.S_IMODE(path.stat().st_mode), path.stat().st_gid


def test_mode_group_and_acl_are_kept_on_the_output_and_on_its_copies(job, orders, tmp_path):
    output = job("fpgrowth", "--input", orders, *ORDER_FLAGS).directory
    group_id = 4321 if os.getuid() == 0 else os.getgroups()[-1]
    os.chown(output, -1, group_id)
    # Version 2, then (tag, permissions, id): owner rwx, user 1234 r-x, group r-x, mask r-x, others none.
    entries = [(1, 7, -1), (2, 5, 1234), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    has_acls = hasattr(os, "setxattr")
    if has_acls:
        os.setxattr(output, ACL_ATTRIBUTE, acl)
    output.chmod(0o2750)
    (output / "rejected").chmod(0o700)
    job("fpgrowth", "--input", orders, *ORDER_FLAGS)
    job("fpgrowth", "--input", orders, *ORDER_FLAGS, "--require", "rules<0", status=3)
    history = tmp_path / ".out.history"
    for directory in (output, history, history / "_previous"):
        assert get_access(directory) == (0o2750, group_id)
        assert not has_acls or os.getxattr(directory, ACL_ATTRIBUTE) == acl
    for directory in (output, history / "_previous", history / "_failed"):
        assert get_access(directory / "rejected")[0] == 0o700
    assert (output / "run.json").stat().st_gid == group_id


def test_mode_group_and_acl_are_kept_on_hdfs(spark, orders, hdfs_root):
    output = HadoopPath(spark, f"{hdfs_root}/access/out")
    file_system, permission = output.file_system, spark._jvm.org.apache.hadoop.fs.permission
    arguments = ["--input", str(orders), *map(str, ORDER_FLAGS), "--no-report", "--output", str(output)]
    assert run_job("fpgrowth", arguments) == 0
    file_system.setOwner(output.java_path, None, "analysts")
    file_system.setPermission(output.java_path, permission.FsPermission("750"))
    entries = permission.AclEntry.parseAclSpec("user:auditor:r-x,default:user:auditor:r-x", True)
    file_system.modifyAclEntries(output.java_path, entries)

    def describe_access(path):
        status = file_system.getAclStatus(path.java_path)
        return status.toString(), status.getPermission().toString()

    expected = describe_access(output)
    assert run_job("fpgrowth", arguments) == 0
    history = output.parent / ".out.history"
    assert [describe_access(path) for path in (output, history, history / "_previous")] == [expected] * 3
    assert "group: analysts" in describe_access(output / "rules")[0]
    assert "user:auditor:r-x" in describe_access(output / "rules")[0]


def test_a_glob_over_outputs_matches_only_current_outputs(job, spark, orders, tmp_path):
    def count_rows(pattern):
        return spark.read.parquet(f"{tmp_path}/rules/{pattern}").count()

    def count_while_staged(output, record):
        counts.append(count_rows("*/rules"))
        publish(output, record)

    arguments, counts, publish = ("fpgrowth", "--input", orders, *ORDER_FLAGS), [], Output.publish
    record = job(*arguments, output="rules/2027-01-03").record
    with mock.patch.object(Output, "publish", count_while_staged):
        job(*arguments, output="rules/2027-01-03")
    job(*arguments, "--require", "rules<0", output="rules/2027-01-03", status=3)
    assert [*counts, count_rows("*/rules"), count_rows("*/rules/*.parquet")] == [record["outputs"]["rules"]] * 3
    assert count_rows("*/rejected") == 1


def test_a_loaded_model_never_reads_the_files_of_a_later_run(job, table):
    model = FPGrowthModel.load(
        str(job("fpgrowth", "--input", table("first", items=[["a", "b"]] * 3)).directory / "model")
    )
    expected = sorted(map(str, model.freqItemsets.collect()))
    job("fpgrowth", "--input", table("second", items=[["x", "y", "z"]] * 5))
    try:
        assert sorted(map(str, model.freqItemsets.collect())) == expected
    except Exception as error:
        assert "not exist" in str(error) or "No such file" in str(error)  # noqa: PT017


def test_a_mount_point_is_refused_before_any_work(job, orders):
    mount_point = next(filter(os.path.ismount, ("/dev/shm", "/dev")))
    result = job("fpgrowth", "--input", orders, *ORDER_FLAGS, "--dry-run", output=mount_point, status=2)
    assert f"{mount_point} is a mount point" in result.stderr


def test_a_full_disk_keeps_the_old_output_and_no_staging_directory(job, orders, tmp_path):
    expected = job("fpgrowth", "--input", orders, *ORDER_FLAGS).record
    write_bytes = HadoopPath.write_bytes

    def write_nothing_but_empty_files(path, content):
        if len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_bytes(path, content)

    with mock.patch.object(HadoopPath, "write_bytes", write_nothing_but_empty_files):
        result = job("fpgrowth", "--input", orders, *ORDER_FLAGS, status=1)
    assert "No space left" in result.stderr
    assert result.record == expected
    assert not list(tmp_path.glob(".*.staging-*"))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_the_staging_directory_of_a_stopped_run_is_removed_at_once_or_by_the_next_day(job, tmp_path, signal_number):
    for day in ("2027-01-03", "2027-01-04"):
        pq.write_table(pa.table({"x": [1.0, 2.0]}), tmp_path / f"{day}.parquet")
    arguments = ["--input", f"{tmp_path}/{{date}}.parquet", "--no-report"]
    command = [sys.executable, "-c", STALLING_JOB, *arguments, "--output", f"{tmp_path}/{{date}}/out"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_GATEWAY")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([*command, "--date", "2027-01-03"], env=inherited, **pipes) as process:
        assert process.stdout.readline() == "staged\n"
        assert list(tmp_path.glob("*/.out.staging-*/_output/*"))
        # After SIGKILL to Python alone, the JVM would clean up.
        for member in (*(process.children(recursive=True) if signal_number == signal.SIGKILL else ()), process):
            member.send_signal(signal_number)
        stderr = process.communicate()[1]
    if signal_number == signal.SIGTERM:
        assert (process.returncode, "Traceback" in stderr) == (128 + signal.SIGTERM, False)
    else:
        assert list(tmp_path.glob("*/.out.staging-*"))
        job("stats", *arguments, "--date", "2027-01-04", output="{date}/out")
    assert not list(tmp_path.glob("*/.out.staging-*"))
