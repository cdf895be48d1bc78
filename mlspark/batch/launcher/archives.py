"""The files that containers import from, packed into the cache once for each version of their content."""

import hashlib
import importlib.resources
import marshal
import os
import re
import sys
import tarfile
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from importlib import metadata
from importlib.resources.abc import Traversable
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path
from typing import BinaryIO

import pyspark
from filelock import FileLock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mlspark.batch.launcher.pyspark_path import PYSPARK_BYTECODE_ZIP
from mlspark.engine.progress import log
from mlspark.numeric.cache_directory import get_cache_root

# Only the driver draws, prints, detects dialects and reads Spark's settings. Arrow imports pandas if it finds it.
_DRIVER_LIBRARIES = {"clevercsv", "javaproperties", "jinja2", "matplotlib", "pandas", "tabulate", "tqdm"}
# Nothing imports these: sources, tests, Arrow's own network clients and jieba's Paddle model.
_UNUSED_FILE = re.compile(
    r"(^|/)(\.\.|tests|include|lac_small)/|\.(h|c|cc|cpp|pxd|pxi|pyx|pyi)$"
    r"|^pyarrow/(libarrow_(python_)?|_)(flight|azure|gcs|s3)"
)
# PEP 552: bytecode that is identified by a hash, and is not checked against its source.
_UNCHECKED_HASH_FLAGS = (1).to_bytes(4, "little")
_MAX_UNUSED_SECONDS = 30 * 86_400


def pack_code() -> Path:
    """Return a zip of mlspark, which Python imports without unpacking."""
    members = dict(_iter_package_files(importlib.resources.files("mlspark"), "mlspark"))
    identity = (name.encode() + member.read_bytes() for name, member in members.items())
    return _pack_archive("code", ".zip", identity, partial(_write_zip, members))


def pack_executor_libraries() -> Path:
    libraries = _find_libraries(_DRIVER_LIBRARIES).values()
    return _pack_libraries("libraries", libraries, {PYSPARK_BYTECODE_ZIP: _pack_pyspark()})


def pack_driver_libraries() -> Path:
    """Return the archive that a driver in a container needs in addition to the executors' archives."""
    shared = _find_libraries(_DRIVER_LIBRARIES)
    libraries = [library for name, library in _find_libraries(set()).items() if name not in shared]
    return _pack_libraries("driver-libraries", libraries, {})


def _pack_pyspark() -> Path:
    members = dict(_iter_package_files(importlib.resources.files("pyspark"), "pyspark"))
    identity = (f"{name} {len(member.read_bytes())}".encode() for name, member in members.items())
    return _pack_archive("pyspark", ".zip", (pyspark.__version__.encode(), *identity), partial(_write_zip, members))


def _iter_package_files(directory: Traversable, prefix: str) -> Iterator[tuple[str, Traversable]]:
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.is_file():
            yield f"{prefix}/{entry.name}", entry
        # PySpark's other directories hold Spark itself.
        elif (entry / "__init__.py").is_file() or (prefix.startswith("mlspark") and entry.name != "__pycache__"):
            yield from _iter_package_files(entry, f"{prefix}/{entry.name}")


def _write_zip(members: dict[str, Traversable], file: BinaryIO) -> None:
    """Include bytecode: Python cannot cache it in a zip, and would compile every module in every process."""
    with zipfile.ZipFile(file, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, member in members.items():
            archive.writestr(name, content := member.read_bytes())
            if name.endswith(".py"):
                code = marshal.dumps(compile(content, name, "exec", dont_inherit=True))
                archive.writestr(f"{name}c", MAGIC_NUMBER + _UNCHECKED_HASH_FLAGS + source_hash(content) + code)


def _find_libraries(excluded: set[str]) -> dict[str, metadata.Distribution]:
    """Return mlspark's transitive requirements, less `excluded` and PySpark, which Spark distributes itself."""
    libraries: dict[str, metadata.Distribution] = {}
    pending = [metadata.distribution("mlspark")]
    while pending:
        for requirement in map(Requirement, pending.pop().requires or ()):
            name = canonicalize_name(requirement.name)
            applies = not requirement.marker or requirement.marker.evaluate({"extra": ""})
            if applies and name not in {*libraries, *excluded, "pyspark"}:
                libraries[name] = metadata.distribution(name)
                pending.append(libraries[name])
    return dict(sorted(libraries.items()))


def _pack_libraries(label: str, libraries: Collection[metadata.Distribution], extra_files: dict[str, Path]) -> Path:
    identity = [
        sys.prefix,
        _UNUSED_FILE.pattern,
        *(path.name for path in extra_files.values()),
        *(f"{library.name} {library.version}" for library in libraries),
    ]
    return _pack_archive(label, ".tar", map(str.encode, identity), partial(_write_tar, libraries, extra_files))


def _write_tar(libraries: Iterable[metadata.Distribution], extra_files: dict[str, Path], file: BinaryIO) -> None:
    """Write without compression, which would make unpacking five times as slow."""
    members = {str(member): Path(member.locate()) for library in libraries for member in library.files or ()}
    with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
        for name, path in (members | extra_files).items():
            if not _UNUSED_FILE.search(name) and path.exists():
                archive.add(path, name, recursive=False)


def _pack_archive(label: str, suffix: str, identity: Iterable[bytes], write: Callable[[BinaryIO], None]) -> Path:
    """Return the cached archive whose content `identity` determines, and write it if it is missing."""
    directory = (get_cache_root() or Path(tempfile.mkdtemp(prefix="mlspark-"))) / "archives"
    digest = hashlib.sha256(b"\0".join((MAGIC_NUMBER, *identity))).hexdigest()[:16]
    archive = directory / f"{label}-{digest}{suffix}"
    directory.mkdir(exist_ok=True)
    with FileLock(directory / "lock"):
        if archive.exists():
            archive.touch()
            return archive
        log.info("Packing %s for the cluster, once.", archive.name)
        for previous in directory.glob(f"{label}-*"):
            if time.time() - previous.stat().st_mtime > _MAX_UNUSED_SECONDS:
                previous.unlink()
        with open(directory / "unfinished", "wb") as file:
            write(file)
            # After a power failure, the name must not survive without the content.
            file.flush()
            os.fsync(file.fileno())
        return (directory / "unfinished").rename(archive)
