"""Directories that appear complete or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame

from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.hadoop.permissions import copy_child_permissions, copy_permissions
from mlspark.storage import tables

# Not hidden and not Parquet, so that a reader of a half-moved table fails instead of returning part of its rows.
GUARD_FILE = "COMMIT_IN_PROGRESS"


def write_parquet(frame: DataFrame, path: str | os.PathLike[str], *, overwrite: bool = False) -> int:
    """Write `frame` as the Parquet directory `path`, and return its row count.

    The tables and transformed frames of mlspark's models are encoded by pyarrow inside the tasks, and any other frame
    by Spark. An existing `path` raises `FileExistsError`; with `overwrite`, it is replaced once the new table is
    complete. A failed write leaves `path` as it was.

        mlspark.write_parquet(model.freqItemsets, "hdfs:///rules/itemsets")
    """
    target = HadoopPath(frame.sparkSession, path)
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target.display_path} already exists. To replace it, pass overwrite=True.")
    with stage_directory(target, overwrite) as staging_path:
        return tables.write_parquet(frame, staging_path)


@contextmanager
def stage_directory(target: HadoopPath, overwrite: bool) -> Iterator[HadoopPath]:
    """Yield a hidden sibling of `target` to write to, and rename it to `target` unless the `with` raises."""
    staging_path, backup_path = (target.parent / f".{target.name}.{uuid.uuid4().hex}" for _ in range(2))
    try:
        if is_replacing := target.is_directory():
            # The new files inherit the group and default ACL, but stay private until they are complete.
            staging_path.create_directory()
            copy_permissions(target, staging_path, is_private=True)
        yield staging_path
        if is_replacing:
            copy_child_permissions(target, staging_path)
            copy_permissions(target, staging_path)
        if not overwrite and target.exists():
            raise FileExistsError(f"{target.display_path} was created by another writer in the meantime.")
        if not target.has_atomic_rename:
            # An object store copies in name order, so this arrives before any data file.
            (staging_path / GUARD_FILE).write_bytes(b"mlspark did not finish writing this directory.\n")
        staging_path.swap_into(target, backup_path)
        (target / GUARD_FILE).delete()
        backup_path.delete()
    finally:
        staging_path.delete()
