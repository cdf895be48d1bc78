"""Untimed transfer of inputs to the test cluster's HDFS, and of outputs back."""

import subprocess
from functools import cache
from pathlib import Path

_ROOT_URI = "hdfs:///benchmarks"


def get_hdfs_uri(directory: Path) -> str:
    return f"{_ROOT_URI}{directory}"


@cache
def upload_input(directory: Path) -> str:
    uri = get_hdfs_uri(directory)
    if not _path_exists(uri):
        _run_dfs_command("-mkdir", "-p", get_hdfs_uri(directory.parent))
        _run_dfs_command("-put", str(directory), uri)
    return uri


def delete_output(directory: Path) -> None:
    _run_dfs_command("-rm", "-r", "-f", get_hdfs_uri(directory))


def download_output(directory: Path) -> None:
    """Copy what a contender wrote to HDFS, if anything, to `directory`."""
    if _path_exists(get_hdfs_uri(directory)):
        _run_dfs_command("-get", get_hdfs_uri(directory), str(directory))


def _path_exists(uri: str) -> bool:
    return subprocess.run(["hdfs", "dfs", "-test", "-e", uri], capture_output=True).returncode == 0


def _run_dfs_command(*arguments: str) -> None:
    subprocess.run(["hdfs", "dfs", *arguments], check=True, capture_output=True)
