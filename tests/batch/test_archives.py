import os
import subprocess
import sys
import time

from mlspark.batch.launcher import archives

PRINT_ORIGIN = "import mlspark.errors as errors; print(errors.__file__)"


def test_python_imports_bytecode_from_the_code_zip(tmp_path):
    archive = archives.pack_code()
    command = [sys.executable, "-S", "-c", PRINT_ORIGIN]
    origin = subprocess.check_output(command, env={"PYTHONPATH": str(archive)}, cwd=tmp_path, text=True)
    assert origin.strip() == f"{archive}/mlspark/errors.pyc"


def test_an_archive_is_written_once_and_deleted_after_a_month_without_use(monkeypatch, tmp_path):
    monkeypatch.setattr(archives, "get_cache_root", lambda: tmp_path)

    def pack_version(version, content=b"first"):
        return archives._pack_archive("code", ".zip", [version], lambda file: file.write(content))

    unused, reused = pack_version(b"1"), pack_version(b"2")
    for archive in (unused, reused):
        os.utime(archive, (0, time.time() - 31 * 86_400))
    assert pack_version(b"2", b"second").read_bytes() == b"first"
    newest = pack_version(b"3")
    assert set(newest.parent.glob("code-*")) == {reused, newest}
