"""Named CPU levels. Machine code for a level is valid on every CPU that has the level's features."""

import os
from collections.abc import Mapping
from functools import cache

from llvmlite import binding as llvm

from mlspark.errors import InputError

CPU_LEVEL_VARIABLE = "MLSPARK_CPU_LEVEL"

# The levels of the x86-64 psABI in ascending order, each with the LLVM features that it adds to the previous one.
_X86_LEVELS = {
    "x86-64": (),
    "x86-64-v2": ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"),
    "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
    "x86-64-v4": ("avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
}
# Code without FMA is not used on a CPU with it: speed and rounding would depend on the content of the cache.
_FALLBACK_LEVELS = {"x86-64-v2": "x86-64", "x86-64-v4": "x86-64-v3"}


def list_supported_levels(triple: str, features: Mapping[str, bool]) -> list[str]:
    """Return the levels that a CPU can run, in ascending order. Other architectures have only LLVM's baseline."""
    if not triple.startswith("x86_64"):
        return ["generic"]
    levels = []
    for level, required_features in _X86_LEVELS.items():
        if not all(map(features.get, required_features)):
            break
        levels.append(level)
    return levels


def list_host_levels() -> list[str]:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:
        features = {}
    return list_supported_levels(llvm.get_process_triple(), features)


@cache
def get_cpu_level() -> str:
    """Return the level to compile for: the host's highest, or a lower one from `MLSPARK_CPU_LEVEL`."""
    levels, limit = list_host_levels(), os.environ.get(CPU_LEVEL_VARIABLE)
    if limit and limit not in (known_levels := [*_X86_LEVELS, "generic"]):
        raise InputError(f"{CPU_LEVEL_VARIABLE}={limit!r} must be one of {', '.join(known_levels)}.")
    if limit == "generic":
        return levels[0]
    return limit if limit in levels else levels[-1]


def list_loadable_levels(level: str) -> list[str]:
    """Return the levels whose code a process at `level` loads instead of compiling, in order of preference."""
    return [level, _FALLBACK_LEVELS[level]] if level in _FALLBACK_LEVELS else [level]
