"""The hash that invalidates cached code and data when a source file or a library changes."""

import hashlib
import importlib.util
import re
import sys
from functools import cache
from typing import Any

import llvmlite.binding
import numba
import numpy as np

_PACKAGE_IMPORT = re.compile(r"^from (mlspark[\w.]*) import", re.MULTILINE)
_PLATFORM = (
    f"{sys.implementation.cache_tag}{sys.abiflags} {llvmlite.binding.get_process_triple()} "
    f"{numba.__version__} {llvmlite.__version__} {np.__version__}"
)


@cache
def hash_module_sources(module: str) -> str:
    """Hash the platform, the source of a module and that of every mlspark module that it imports from."""
    spec: Any = importlib.util.find_spec(module)
    if spec is None:
        raise ModuleNotFoundError(f"No module named {module!r}")
    source = spec.loader.get_source(module)
    parts = [_PLATFORM, source, *map(hash_module_sources, _PACKAGE_IMPORT.findall(source))]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
