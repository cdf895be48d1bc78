"""The output of `ingest`, which grows a partition at a time.

Loads of different inputs or days do not evict each other. Each partition is a `DirectoryCommit` of its own.
"""

import hashlib
import json

from mlspark.batch.outputs.commit import DirectoryCommit
from mlspark.batch.outputs.conflicts import read_run_record
from mlspark.batch.outputs.layout import REJECTED, RUN_FILE
from mlspark.batch.outputs.publishing import Output
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError, format_list

DATA = "data"


class GrowingOutput(Output):
    def __init__(self, target: HadoopPath, job_name: str, load_key: object, may_replace: bool, partition_depth: int):
        """`load_key` identifies the load across reruns. The directories at `partition_depth` are replaced whole."""
        self._load_id = hashlib.sha256(repr(load_key).encode()).hexdigest()[:12]
        super().__init__(target, job_name, scope=self._load_id)
        # In each partition until the whole load is in, so that a rerun after a kill may replace it without a flag.
        self._unfinished_marker = f"_unfinished-{self._load_id}"
        self._may_replace, self._partition_depth = may_replace, partition_depth

    def _commit(self) -> None:
        partitions = _list_partitions(self.staging, DATA, self._partition_depth)
        self._check_replaceable(partitions)
        if not (self.target / RUN_FILE).exists():
            # Identifies the directory as this job's, should the first load be killed.
            (self.staging / "unfinished").write_bytes(
                json.dumps({"job": self._job_name, "status": "unfinished"}).encode()
            )
            (self.staging / "unfinished").replace(self.target / RUN_FILE)
        for partition in partitions:
            (self.staging / partition / self._unfinished_marker).write_bytes(b"")
            DirectoryCommit(self._staging, self.target, partition).apply()
        self._replace_rejected_rows()
        (self.staging / RUN_FILE).replace(self.target / RUN_FILE)
        for partition in partitions:
            (self.target / partition / self._unfinished_marker).delete()

    def _find_conflict(self) -> str | None:
        """A load touches only its own partitions, so only the directory's owner matters."""
        return None if read_run_record(self.target).get("job") == self._job_name else super()._find_conflict()

    def _check_replaceable(self, partitions: list[str]) -> None:
        if self._may_replace:
            return
        existing = [partition for partition in partitions if (self.target / partition).exists()]
        if complete := [name for name in existing if not (self.target / name / self._unfinished_marker).exists()]:
            raise InputError(
                f"{self.target.display_path} already holds {format_list(complete, 5)}. To replace, "
                "add --date or --replace."
            )

    def _replace_rejected_rows(self) -> None:
        """Each load's rejected rows stay until that load is run again."""
        directory, prefix = self.target / REJECTED, f"part-{self._load_id}-"
        for name in directory.list_files():
            if name.startswith(prefix):
                (directory / name).delete()
        for name in (self.staging / REJECTED).list_files():
            if not (part := self.staging / REJECTED / name).is_hidden:
                part.rename(directory / f"{prefix}{name.removeprefix('part-')}")


def _list_partitions(root: HadoopPath, relative_path: str, depth: int) -> list[str]:
    if depth == 0:
        return [relative_path]
    names = (
        child.name for child in (root / relative_path).list_children() if child.is_directory() and "=" in child.name
    )
    return [leaf for name in names for leaf in _list_partitions(root, f"{relative_path}/{name}", depth - 1)]
