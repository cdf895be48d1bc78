"""The storage of compiled kernels: files in the private cache directory, and bundles that a driver sends.

An entry is an opaque byte string named `MODULE-SOURCE_HASH/FUNCTION-SIGNATURE_HASH.CPU_LEVEL.SUFFIX`. The suffix is
`object` for an entry point's machine code and `bitcode` for a callee, which is needed only to compile.
A bundle is a zip file of entries on `sys.path`, where `SparkContext.addPyFile` puts it.
"""

import os
import pickle
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mlspark.numeric.cache_directory import get_cache_root
from mlspark.numeric.compiler.source_hash import hash_module_sources

BUNDLE_PREFIX = "mlspark-kernels-"

_OBJECT_NAME = re.compile(r"(?P<module>mlspark[\w.]*)-(?P<source_hash>\w+)/\w[\w.-]*\.object")
_LISTENER_MEMBER = "listener.pickle"


def load_entry(name: str) -> bytes | None:
    """Return the content of an entry, or None if it is missing or corrupt."""
    for bundle_path in _find_bundles():
        with suppress(OSError, KeyError, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(bundle_path) as bundle:
            return zlib.decompress(bundle.read(name))
    if root := get_cache_root():
        with suppress(OSError, zlib.error):
            entry = (root / "kernels" / name).read_bytes()
            content = zlib.decompress(entry)
            _notify_listeners(name, entry)
            return content
    return None


def save_entry(name: str, content: bytes) -> None:
    # The zlib stream's checksum detects a truncated or corrupt entry before it is executed.
    entry = zlib.compress(content)
    write_entries({name: entry})
    _notify_listeners(name, entry)


@contextmanager
def lock_entry(name: str) -> Iterator[None]:
    """Exclude other processes that would compile the same entry. Without a usable lock file, each one compiles."""
    # Imported here because it imports asyncio, which a process that only loads kernels does not need.
    from filelock import FileLock

    with ExitStack() as stack:
        if root := get_cache_root():
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(root / "kernels" / f"{name}.lock"))
        yield


def write_entries(entries: Mapping[str, bytes]) -> None:
    """Write each entry to the cache directory atomically. A full disk only costs a later compilation."""
    if root := get_cache_root():
        for name, entry in entries.items():
            path = root / "kernels" / name
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=path.parent, delete_on_close=False) as file:
                    file.write(entry)
                    file.close()
                    os.replace(file.name, path)


def is_current_object(name: str) -> bool:
    """Return whether `name` is that of machine code, of any CPU level, for the installed sources and libraries."""
    match = _OBJECT_NAME.fullmatch(name)
    try:
        return match is not None and match["source_hash"] == hash_module_sources(match["module"])
    except ImportError:
        return False


def read_cached_objects() -> dict[str, bytes]:
    """Return the entries in the cache directory that satisfy `is_current_object`."""
    entries = {}
    if root := get_cache_root():
        for path in root.glob("kernels/*/*.object"):
            if is_current_object(name := f"{path.parent.name}/{path.name}"):
                with suppress(OSError):
                    entries[name] = path.read_bytes()
    return entries


def read_bundle(path: Path) -> dict[str, bytes]:
    """Return the entries in a bundle that satisfy `is_current_object`."""
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist() if is_current_object(name)}


def write_bundle(
    path: Path, entries: Mapping[str, bytes], listener: Callable[[str, bytes], None] | None = None
) -> None:
    """Write a bundle. A process that uses it calls `listener(name, entry)` for machine code that the bundle lacks."""
    with zipfile.ZipFile(path, "w") as bundle:
        for name, entry in entries.items():
            bundle.writestr(name, entry)
        if listener:
            bundle.writestr(_LISTENER_MEMBER, pickle.dumps(listener))


def _find_bundles() -> list[str]:
    return [path for path in sys.path if os.path.basename(path).startswith(BUNDLE_PREFIX)]


def _notify_listeners(name: str, entry: bytes) -> None:
    if _OBJECT_NAME.fullmatch(name):
        for bundle_path in _find_bundles():
            # A lost notification only costs a later compilation, so it must not fail the task.
            with suppress(Exception), zipfile.ZipFile(bundle_path) as bundle:
                pickle.loads(bundle.read(_LISTENER_MEMBER))(name, entry)
