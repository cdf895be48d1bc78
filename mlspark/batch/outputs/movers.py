"""The steps that replace a directory, for file systems that rename atomically and for those that copy."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Protocol

from mlspark.batch.outputs.layout import RUN_FILE
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.storage.atomic_writes import GUARD_FILE

_GUARD_TEXT = b"mlspark is replacing this directory. If no run is active, run the same command again.\n"
_THREAD_COUNT = 16


class Mover(Protocol):
    def discard(self, directory: HadoopPath, trash: HadoopPath) -> None:
        """Delete `directory` without leaving a part of it that looks complete."""

    def retire(self, target: HadoopPath, backup: HadoopPath) -> None:
        """Move the published directory to `backup`."""

    def install(self, source: HadoopPath, target: HadoopPath) -> None:
        """Move `source` to `target`, or finish doing so."""

    def is_moved(self, source: HadoopPath) -> bool:
        """Return whether `install` has moved all the data of `source`."""

    def undo_install(self, target: HadoopPath, *, will_restore: bool) -> None:
        """Remove what an interrupted `install` put in `target`."""


class RenameMover:
    """Each step is one atomic rename."""

    def discard(self, directory: HadoopPath, trash: HadoopPath) -> None:
        if directory.exists():
            directory.rename(trash)
            trash.delete()

    def retire(self, target: HadoopPath, backup: HadoopPath) -> None:
        target.rename(backup)

    def install(self, source: HadoopPath, target: HadoopPath) -> None:
        if source.exists():
            source.rename(target)

    def is_moved(self, source: HadoopPath) -> bool:
        return not source.exists()

    def undo_install(self, target: HadoopPath, *, will_restore: bool) -> None:
        """A rename that did not complete left nothing."""


class CopyMover:
    """Moves object by object. `run.json` leaves first and arrives last, and guard files cover the time between."""

    def discard(self, directory: HadoopPath, trash: HadoopPath) -> None:
        (directory / RUN_FILE).delete()
        directory.delete()

    def retire(self, target: HadoopPath, backup: HadoopPath) -> None:
        names = _list_data_files(target)
        _move_marker(target, backup)
        _write_guards(target, names)
        _run_in_parallel(lambda name: (target / name).move_object(backup / name), names)

    def install(self, source: HadoopPath, target: HadoopPath) -> None:
        names = _list_data_files(source)
        _write_guards(target, names)
        _run_in_parallel(lambda name: (source / name).move_object(target / name), names)
        _remove_guards(target)
        _move_marker(source, target)
        source.delete()

    def is_moved(self, source: HadoopPath) -> bool:
        return not _list_data_files(source)

    def undo_install(self, target: HadoopPath, *, will_restore: bool) -> None:
        _run_in_parallel(lambda name: (target / name).delete(), _list_data_files(target))
        if not will_restore:
            target.delete()


def choose_mover(target: HadoopPath) -> Mover:
    return RenameMover() if target.has_atomic_rename else CopyMover()


def _list_data_files(directory: HadoopPath) -> list[str]:
    return [name for name in directory.list_files() if name != RUN_FILE and PurePosixPath(name).name != GUARD_FILE]


def _move_marker(source: HadoopPath, destination: HadoopPath) -> None:
    if (source / RUN_FILE).exists():
        (source / RUN_FILE).move_object(destination / RUN_FILE)


def _write_guards(target: HadoopPath, names: list[str]) -> None:
    guards = {str(PurePosixPath(name).with_name(GUARD_FILE)) for name in names}
    _run_in_parallel(lambda guard: (target / guard).write_bytes(_GUARD_TEXT), sorted(guards))


def _remove_guards(target: HadoopPath) -> None:
    """Delete each guard file, together with the directories that hold nothing else."""
    paths = list(map(PurePosixPath, target.list_files()))
    in_use = {PurePosixPath(), *(parent for path in paths if path.name != GUARD_FILE for parent in path.parents)}
    obsolete = {
        next(str(entry) for entry in (*reversed(guard.parents), guard) if entry not in in_use)
        for guard in paths
        if guard.name == GUARD_FILE
    }
    _run_in_parallel(lambda name: (target / name).delete(), sorted(obsolete))


def _run_in_parallel(action: Callable[[str], None], names: Iterable[str]) -> None:
    """Every action has ended when this returns or raises, so a rollback cannot race with one."""
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        list(pool.map(action, names))
