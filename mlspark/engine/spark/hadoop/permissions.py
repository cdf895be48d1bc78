"""Copying a path's owner, group, mode and ACLs to the path that will replace it."""

import errno
import os
import stat
from contextlib import suppress

from py4j.protocol import Py4JJavaError

from mlspark.engine.spark import runtime
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.root_cause import format_root_cause

_GROUP_AND_OTHER_BITS = 0o077
_DEFAULT_MODES = (0o755, 0o644)
# Python reads extended attributes only on Linux.
_ACL_ATTRIBUTES = ("system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl") * hasattr(os, "getxattr")


def copy_permissions(source: HadoopPath, destination: HadoopPath, *, is_private: bool = False) -> None:
    """Give `destination` the access rules of `source`; with `is_private`, grant access only to its owner.

    Raises `OSError` if the group cannot be kept, since the mode would then admit other users. The owner is kept where
    this user may call chown. An object store has no such rules: its policies follow the path.
    """
    removed_bits = _GROUP_AND_OTHER_BITS if is_private else 0
    try:
        if (local_source := source.local) and (local_destination := destination.local):
            _copy_local_permissions(local_source, local_destination, removed_bits)
        elif source.has_atomic_rename:
            _copy_hadoop_permissions(source, destination, removed_bits)
    except (PermissionError, Py4JJavaError) as error:
        raise OSError(
            f"Cannot keep the group, mode and ACLs of {source.display_path}: {format_root_cause(error)}"
        ) from None


def copy_child_permissions(source: HadoopPath, destination: HadoopPath) -> None:
    """Apply `copy_permissions` to the children that the two directories have in common.

    A child with the default permissions is skipped, so that its replacement keeps the group and ACL that it inherited.
    """
    if source.has_atomic_rename and source.exists() and destination.exists():
        names = {child.name for child in source.list_children()}
        for child in destination.list_children():
            if child.name in names and not _has_default_permissions(source / child.name):
                copy_permissions(source / child.name, child)


def _has_default_permissions(path: HadoopPath) -> bool:
    if local := path.local:
        mode = os.stat(local).st_mode
        has_acl = any(_read_attribute(local, attribute) is not None for attribute in _ACL_ATTRIBUTES)
    else:
        status = path.file_system.getFileStatus(path.java_path)
        mode, has_acl = status.getPermission().toShort(), status.hasAcl()
    return mode & 0o777 in _DEFAULT_MODES and not has_acl


def _copy_local_permissions(source: str, destination: str, removed_bits: int) -> None:
    expected, actual = os.stat(source), os.stat(destination)
    if expected.st_gid != actual.st_gid:
        os.chown(destination, -1, expected.st_gid)
    for attribute in _ACL_ATTRIBUTES:
        if (acl := _read_attribute(source, attribute)) == _read_attribute(destination, attribute):
            continue
        if acl is None:
            os.removexattr(destination, attribute)
        else:
            os.setxattr(destination, attribute, acl)
    if (mode := stat.S_IMODE(expected.st_mode) & ~removed_bits) != stat.S_IMODE(os.stat(destination).st_mode):
        os.chmod(destination, mode)
    with suppress(PermissionError):
        os.chown(destination, expected.st_uid, -1)


def _read_attribute(path: str, attribute: str) -> bytes | None:
    try:
        return os.getxattr(path, attribute)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.ENOTSUP):
            return None
        raise


def _copy_hadoop_permissions(source: HadoopPath, destination: HadoopPath, removed_bits: int) -> None:
    file_system, path = destination.file_system, destination.java_path
    expected, actual = file_system.getFileStatus(source.java_path), file_system.getFileStatus(path)
    if expected.getGroup() != actual.getGroup():
        file_system.setOwner(path, None, expected.getGroup())
    if actual.hasAcl():
        file_system.removeAcl(path)
    if expected.hasAcl():
        file_system.modifyAclEntries(path, file_system.getAclStatus(source.java_path).getEntries())
    mode = expected.getPermission().toShort() & ~removed_bits
    if expected.hasAcl() or actual.hasAcl() or mode != actual.getPermission().toShort():
        permission_class = runtime.get_spark_context(source.spark)._jvm.org.apache.hadoop.fs.permission.FsPermission
        file_system.setPermission(path, permission_class(f"{mode:04o}"))
    if expected.getOwner() != actual.getOwner():
        with suppress(Py4JJavaError):
            file_system.setOwner(path, expected.getOwner(), None)
