import itertools
import json
import os
import shutil
import stat
import struct
from pathlib import Path

import pytest

from mlspark import InputError
from mlspark.engine import frames
from mlspark.engine.read_routes import record_read_routes
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.fpm import AprioriModel, FPGrowthModel
from mlspark.storage.models import FORMAT_VERSION, _load_entry, _save_entry

FORMAT_1 = Path(__file__).with_name("format_1")


def copy_model(tmp_path, **metadata_overrides):
    directory = shutil.copytree(FORMAT_1 / "fpgrowth/model", tmp_path / "model")
    file = directory / "metadata/part-00000.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | metadata_overrides))
    return str(directory)


def test_format_1_model_loads_completely(spark):
    """It was mined from the baskets 猫狗鱼, 猫狗, 猫狗 and 猫."""
    model = FPGrowthModel.load(str(FORMAT_1 / "fpgrowth/model"))
    counts = {"".join(row["items"]): row.freq for row in model.freqItemsets.collect()}
    assert counts == {"猫": 4, "狗": 3, "鱼": 1, "狗猫": 3, "狗鱼": 1, "猫鱼": 1, "狗猫鱼": 1}
    assert model.transform(spark.createDataFrame([(["猫"],)], ["items"])).first().prediction == ["狗", "鱼"]


@pytest.mark.parametrize(
    ("metadata_overrides", "message"),
    [
        ({"formatVersion": FORMAT_VERSION + 1, "mlsparkVersion": "9.0"}, "saved by mlspark 9.0: upgrade"),
        ({"class": "subprocess.Popen"}, "not a public class"),
        ({"class": "mlspark.errors.InputError"}, "not a public class"),
    ],
)
def test_newer_format_or_non_public_class_is_rejected(spark, tmp_path, metadata_overrides, message):
    with pytest.raises(InputError, match=message):
        FPGrowthModel.load(copy_model(tmp_path, **metadata_overrides))


def test_load_error_names_the_directory_content(spark, tmp_path):
    with pytest.raises(InputError, match="holds a FPGrowthModel"):
        AprioriModel.load(copy_model(tmp_path))
    with pytest.raises(InputError, match="not a saved mlspark model"):
        FPGrowthModel.load(str(tmp_path))


def test_save_without_overwrite_rejects_an_existing_directory(spark, tmp_path):
    with pytest.raises(FileExistsError, match="overwrite"):
        FPGrowthModel.load(copy_model(tmp_path)).save(str(tmp_path))


def test_an_overwrite_that_fails_at_the_last_step_keeps_the_old_model(spark, tmp_path, monkeypatch):
    directory, rename, calls = copy_model(tmp_path), HadoopPath.rename, itertools.count()

    def fail_second_rename(self, target):
        if next(calls) == 1:
            raise OSError("disk full")
        rename(self, target)

    monkeypatch.setattr(HadoopPath, "rename", fail_second_rename)
    with pytest.raises(OSError, match="disk full"):
        FPGrowthModel.load(directory).write().overwrite().save(directory)
    assert FPGrowthModel.load(directory).freqItemsets.count() == 7


def test_overwrite_keeps_mode_group_and_acl(spark, tmp_path):
    directory = copy_model(tmp_path)
    group_id = 12345 if os.getuid() == 0 else max(os.getgroups(), default=os.getgid())
    os.chown(directory, -1, group_id)
    os.chmod(directory, 0o2750)
    os.chmod(f"{directory}/data", 0o700)
    # Linux's (tag, permissions, id) entries for u::rwx, u:54321:r-x, g::r-x, m::r-x and o::---.
    entries = [(1, 7, -1), (2, 5, 54321), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(directory, "system.posix_acl_access", acl)
    FPGrowthModel.load(directory).write().overwrite().save(directory)
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (directory, f"{directory}/data")] == [0o2750, 0o700]
    assert os.getxattr(directory, "system.posix_acl_access") == acl
    assert os.stat(directory).st_gid == os.stat(f"{directory}/metadata/part-00000.json").st_gid == group_id


def test_stored_frame_is_read_directly_and_fails_once_replaced(spark, tmp_path):
    directory = HadoopPath(spark, tmp_path / "rows")
    entry = _save_entry(spark.range(3), directory)
    with record_read_routes() as records:
        assert sum(map(len, frames.scan_columns(_load_entry(entry, directory), ["id"]).collect())) == 3
    assert [record["route"] for record in records] == ["direct"]
    spark.conf.set("spark.sql.files.ignoreMissingFiles", "true")
    try:
        stale_frame = _load_entry(entry, directory)
        directory.delete()
        _save_entry(spark.range(3), directory)
        for read_rows in (stale_frame.collect, lambda: frames.scan_columns(stale_frame, ["id"]).collect()):
            with pytest.raises(Exception, match=r"part-\d{5}-[-0-9a-f]{36}"):
                read_rows()
    finally:
        spark.conf.unset("spark.sql.files.ignoreMissingFiles")
