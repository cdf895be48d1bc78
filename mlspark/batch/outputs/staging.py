"""A run's staging directory: its claim on the output, its heartbeat, and the lock that serializes commits."""

import hashlib
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession

from mlspark.engine.spark.hadoop.paths import STORAGE_ERRORS, HadoopPath
from mlspark.engine.spark.hadoop.permissions import copy_permissions

_NAME = re.compile(
    r"\.(?P<output>.+)\.staging-(?P<scope>\w*)-(?P<start_ns>\d{20})-(?P<machine>[0-9a-f]{8})-(?P<pid>\d+)", re.DOTALL
)
_HEARTBEAT_INTERVAL_SECONDS = 15
# A run on another machine is presumed dead after this long without a heartbeat.
_LOCK_TIMEOUT_SECONDS = 120
_ABANDONED_TIMEOUT_SECONDS = 3600
_LOCK_POLL_SECONDS = 0.5

# The names of this process's open staging directories.
_open_names: set[str] = set()


class SupersededError(Exception):
    """Another run took over the output."""


class StagingDirectory:
    """The staging directory of this run or of another. Its name sorts by start time and identifies its process."""

    def __init__(self, root: HadoopPath) -> None:
        match = _NAME.fullmatch(root.name)
        assert match is not None
        self.root, self._fields = root, match.groupdict()
        self.output = root / "_output"
        self.journal = root / "_journal"
        self.trash = root / "_trash"
        self._claim, self._heartbeat, self._lock = root / "_claim", root / "_heartbeat", root / "_lock"

    @property
    def scope(self) -> str:
        """Runs on one output evict each other only if their scopes are equal."""
        return self._fields["scope"]

    def started_before(self, other: StagingDirectory) -> bool:
        return (self._fields["start_ns"], self.root.name) < (other._fields["start_ns"], other.root.name)

    def has_journal(self) -> bool:
        """Return whether a commit from this directory has begun and has been neither completed nor rolled back."""
        return bool(self.journal.list_files())

    def holds_lock(self) -> bool:
        return self._lock.exists() and self._is_alive(_LOCK_TIMEOUT_SECONDS)

    def is_abandoned(self) -> bool:
        return not self._is_alive(_ABANDONED_TIMEOUT_SECONDS)

    def revoke_claim(self) -> None:
        self._claim.delete()

    def evict(self) -> None:
        """Stop the run from publishing, and delete its files unless a commit or its rollback needs them."""
        # The owner takes its lock before it checks its claim, so either it sees the revocation or we see the lock.
        self.revoke_claim()
        if not self.holds_lock() and not self.has_journal():
            # A live owner may still be writing here, and then removes the rest itself.
            with suppress(*STORAGE_ERRORS):
                self.root.delete()

    def _is_alive(self, timeout_seconds: float) -> bool:
        if self._fields["machine"] == _get_machine_id():
            pid = int(self._fields["pid"])
            if pid == os.getpid():
                return self.root.name in _open_names
            if not _is_running(pid):
                return False
        last_seen = self._heartbeat.get_modification_time() or int(self._fields["start_ns"]) / 1e9
        return time.time() - last_seen < timeout_seconds


class OwnStagingDirectory(StagingDirectory):
    def __init__(self, target: HadoopPath, scope: str) -> None:
        name = f".{target.name}.staging-{scope}-{time.time_ns():020d}-{_get_machine_id()}-{os.getpid()}"
        super().__init__(target.parent / name)
        self._target = target
        self._stopped = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, daemon=True)

    def create(self) -> None:
        _open_names.add(self.root.name)
        self.root.create_directory()
        # Covers a driver whose JVM is terminated, or whose Python process is killed.
        self.root.set_delete_on_exit(True)
        if self._target.exists():
            copy_permissions(self._target, self.root)
            self.output.create_directory()
            # New files inherit the output's group and default ACL, but stay private until they are published.
            copy_permissions(self._target, self.output, is_private=True)
        self._claim.write_bytes(b"")
        self._heartbeat_thread.start()

    def close(self) -> None:
        """Delete the directory, unless the next run needs it to roll a commit back."""
        self._stopped.set()
        if self._heartbeat_thread.is_alive():
            self._heartbeat_thread.join()
        _open_names.discard(self.root.name)
        with suppress(*STORAGE_ERRORS):
            if not self.has_journal():
                self.root.delete()
            self.root.set_delete_on_exit(False)

    def list_others(self) -> list[StagingDirectory]:
        """Return the other staging directories of the same output."""
        return [
            other
            for other in list_staging_directories(self.root.spark, self.root.parent.pattern)
            if other._fields["output"] == self._target.name and other.root.name != self.root.name
        ]

    def require_claim(self) -> None:
        if not self._claim.exists():
            raise SupersededError(f"Another run took over {self._target.display_path}; this one published nothing.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Wait until no other run commits to the output. Of two that ask at once, the later one backs off."""
        self.root.set_delete_on_exit(False)
        try:
            self._lock.write_bytes(b"")
            while holders := [other for other in self.list_others() if other.holds_lock()]:
                must_yield = any(holder.started_before(self) for holder in holders)
                if must_yield:
                    self._lock.delete()
                time.sleep(_LOCK_POLL_SECONDS)
                if must_yield:
                    self._lock.write_bytes(b"")
            self.require_claim()
            yield
        finally:
            with suppress(*STORAGE_ERRORS):
                self._lock.delete()
                self.root.set_delete_on_exit(not self.has_journal())

    def _send_heartbeats(self) -> None:
        while not self._stopped.wait(_HEARTBEAT_INTERVAL_SECONDS):
            with suppress(*STORAGE_ERRORS):
                self._heartbeat.write_bytes(b"")


def list_staging_directories(spark: SparkSession, parent_pattern: str) -> list[StagingDirectory]:
    """Return the staging directories in each directory that the glob `parent_pattern` matches."""
    paths = HadoopPath(spark, f"{parent_pattern.rstrip('/')}/.*.staging-*").expand_glob()
    return [StagingDirectory(path) for path in paths if _NAME.fullmatch(path.name)]


@cache
def _get_machine_id() -> str:
    """Identify the process table, which containers with one host name need not share."""
    identity = [socket.gethostname()]
    with suppress(OSError):
        identity += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:8]


def _is_running(pid: int) -> bool:
    try:
        with suppress(PermissionError):
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
