"""Replacing one published directory with a staged one, under a journal that lets any later run roll it back.

The journal holds an empty file for each phase that has begun: `KEY.backup` while the old directory moves to the
history, and then also `KEY.install` while the new one moves in. KEY is the directory's path below the output.
"""

from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from mlspark.batch.outputs.layout import PREVIOUS, format_history_name
from mlspark.batch.outputs.movers import choose_mover
from mlspark.batch.outputs.staging import StagingDirectory
from mlspark.engine.spark.hadoop.paths import STORAGE_ERRORS, HadoopPath
from mlspark.engine.spark.hadoop.permissions import copy_child_permissions, copy_permissions


class DirectoryCommit:
    """Publishes `relative_path` of `staging`'s output, or all of it if that is empty. Requires the commit lock."""

    def __init__(self, staging: StagingDirectory, output: HadoopPath, relative_path: str = "") -> None:
        self._output, self._relative_path, self._trash = output, relative_path, staging.trash
        self._mover = choose_mover(output)
        self._history = output.parent / format_history_name(output.name)
        self._source, self._target, self._backup = (
            root / relative_path if relative_path else root
            for root in (staging.output, output, self._history / PREVIOUS)
        )
        key = quote(f"/{relative_path}", safe="")
        self._backup_entry, self._install_entry = (
            staging.journal / f"{key}.{phase}" for phase in ("backup", "install")
        )

    def apply(self) -> None:
        try:
            if self._target.exists():
                self._prepare_backup()
                copy_permissions(self._target, self._source)
                copy_child_permissions(self._target, self._source)
                self._backup_entry.write_bytes(b"")
                self._mover.retire(self._target, self._backup)
            self._install_entry.write_bytes(b"")
            self._mover.install(self._source, self._target)
        except BaseException:
            # If this fails too, the journal remains for the next run.
            with suppress(*STORAGE_ERRORS):
                self.recover()
            raise
        # The new directory is complete. Entries that remain make the next run find just that.
        with suppress(*STORAGE_ERRORS):
            self._backup_entry.delete()
            self._install_entry.delete()

    def recover(self) -> None:
        """Restore the old directory, unless all the data of the new one has moved in. Safe to repeat."""
        if self._install_entry.exists():
            if self._mover.is_moved(self._source):
                self._mover.install(self._source, self._target)
                self._backup_entry.delete()
            else:
                self._mover.undo_install(self._target, will_restore=self._backup_entry.exists())
            self._install_entry.delete()
        if self._backup_entry.exists():
            self._mover.install(self._backup, self._target)
            self._backup_entry.delete()

    def _prepare_backup(self) -> None:
        """Empty the backup path, and protect each directory above it as its counterpart in the output is."""
        create_history(self._output)
        self._mover.discard(self._backup, self._trash)
        for ancestor in reversed(PurePosixPath(self._relative_path).parents):
            counterpart, directory = self._output / str(ancestor), self._history / PREVIOUS / str(ancestor)
            directory.create_directory()
            copy_permissions(counterpart, directory)


def create_history(output: HadoopPath) -> None:
    history = output.parent / format_history_name(output.name)
    history.create_directory()
    if output.exists():
        copy_permissions(output, history)


def recover_commits(staging: StagingDirectory, output: HadoopPath) -> None:
    """Complete or roll back every commit in the journal of an interrupted run."""
    for key in sorted({entry.rpartition(".")[0] for entry in staging.journal.list_files()}):
        DirectoryCommit(staging, output, unquote(key).removeprefix("/")).recover()
