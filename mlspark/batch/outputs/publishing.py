"""`Output`: stages a run's results, and replaces the output directory with them as a whole or not at all.

A later run on the same output does not wait for an earlier one to finish its work: it evicts it, and the earlier run
fails when it comes to publish. Only the commit itself is serialized. See `outputs.layout` for the directories.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from mlspark.batch.outputs.commit import DirectoryCommit, create_history, recover_commits
from mlspark.batch.outputs.conflicts import find_overwrite_conflict
from mlspark.batch.outputs.layout import FAILED, REJECTED, RUN_FILE, format_history_name
from mlspark.batch.outputs.movers import choose_mover
from mlspark.batch.outputs.staging import OwnStagingDirectory, list_staging_directories
from mlspark.engine.spark.hadoop.paths import STORAGE_ERRORS, HadoopPath
from mlspark.engine.spark.hadoop.permissions import copy_child_permissions
from mlspark.engine.spark.root_cause import format_root_cause
from mlspark.errors import InputError


class Output:
    def __init__(self, target: HadoopPath, job_name: str, scope: str = "") -> None:
        """Runs on one `target` evict each other only if they have the same `scope`."""
        self.target = target.resolve_links()
        self._job_name = job_name
        self._history = self.target.parent / format_history_name(self.target.name)
        self.failed = self._history / FAILED
        self._staging = OwnStagingDirectory(self.target, scope)

    def check(self, inputs: Iterable[HadoopPath] = ()) -> None:
        """Refuse an output that cannot be replaced, or whose replacement could lose the user's files."""
        for path in inputs:
            if path.contains(self.target) or self.target.contains(path) or self._history.contains(path):
                raise InputError(
                    f"--output {self.target.display_path} overlaps {path.display_path}, which this run reads: "
                    "choose another directory."
                )
        if not self.target.name:
            raise InputError("--output cannot be the root of a file system.")
        if self.target.is_mount_point():
            raise InputError(
                f"--output {self.target.display_path} is a mount point or the root of an encryption zone, "
                "which a rename "
                f"cannot cross: choose a directory inside it, such as {self.target.display_path}/{self._job_name}."
            )
        # A half-committed output is checked once it has been rolled back.
        if not self._has_interrupted_commit():
            self._check_contents()

    @contextmanager
    def open(self, sibling_pattern: str | None = None) -> Iterator[None]:
        """Hold a staging directory for the run, after cleaning up what killed runs left.

        `sibling_pattern` is a glob for the parent directories of the same job's other outputs.
        """
        # First, since they may be what fills the disk.
        self._remove_abandoned_staging(sibling_pattern or self.target.parent.pattern)
        try:
            try:
                self._staging.create()
            except STORAGE_ERRORS as error:
                raise InputError(
                    f"Cannot write in {self.target.parent.display_path}, where the output is staged: "
                    f"{format_root_cause(error)}"
                ) from None
            if self._has_interrupted_commit():
                with self._lock_for_commit():
                    pass
            yield
        finally:
            self._staging.close()

    @cached_property
    def staging(self) -> HadoopPath:
        """The directory to write into. Only its first use evicts earlier runs, so a refused run evicts none."""
        self._evict_earlier_runs()
        return self._staging.output

    def publish(self, record: bytes) -> None:
        (self.staging / RUN_FILE).write_bytes(record)
        with self._lock_for_commit():
            self._commit()
            # The output is complete from here on, whatever becomes of the cleanup.
            with suppress(*STORAGE_ERRORS):
                self._evict_earlier_runs()
                self._discard_failed_run()
                if self._history.exists() and not self._history.list_children():
                    self._history.delete()

    def record_failure(self, record: bytes) -> None:
        """Keep the record and the rejected rows of this run, or raise `SupersededError` if it was evicted."""
        self._staging.require_claim()
        staged = self._staging.output.list_children() if self._staging.output.exists() else []
        rejected = [table for table in staged if table.name.startswith(REJECTED)]
        if not self._staging.has_journal():
            # Frees space for the record, should the disk be full.
            for table in staged:
                if table not in rejected:
                    table.delete()
        create_history(self.target)
        self._discard_failed_run()
        (self.failed / RUN_FILE).write_bytes(record)
        if not self._staging.has_journal():
            copy_child_permissions(self.target, self._staging.output)
            for table in rejected:
                table.rename(self.failed / table.name)

    def _commit(self) -> None:
        DirectoryCommit(self._staging, self.target).apply()

    @contextmanager
    def _lock_for_commit(self) -> Iterator[None]:
        """Take the commit lock, and bring the output to a complete state that this job may replace."""
        with self._staging.acquire_lock():
            for other in self._staging.list_others():
                if other.has_journal():
                    other.revoke_claim()
                    recover_commits(other, self.target)
                    other.evict()
            self._check_contents()
            yield

    def _check_contents(self) -> None:
        if self.target.exists() and (conflict := self._find_conflict()):
            raise InputError(
                f"--output {self.target.display_path} {conflict}, and a run replaces it whole: "
                "choose a new or empty directory."
            )

    def _find_conflict(self) -> str | None:
        return find_overwrite_conflict(self.target, self._job_name)

    def _has_interrupted_commit(self) -> bool:
        return any(other.has_journal() for other in self._staging.list_others())

    def _evict_earlier_runs(self) -> None:
        for other in self._staging.list_others():
            if other.scope == self._staging.scope and other.started_before(self._staging):
                other.evict()

    def _remove_abandoned_staging(self, parent_pattern: str) -> None:
        # Other users' directories may be closed to this one.
        with suppress(*STORAGE_ERRORS):
            for other in list_staging_directories(self.target.spark, parent_pattern):
                with suppress(*STORAGE_ERRORS):
                    if other.is_abandoned():
                        other.evict()

    def _discard_failed_run(self) -> None:
        choose_mover(self.target).discard(self.failed, self._staging.trash)
