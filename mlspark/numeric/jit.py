"""The decorators that compile kernels, with a private disk cache keyed by a hash of the source code.

Numba's own cache is stored beside the source, which fails in a zip or a read-only installation, is not invalidated by
an edit to an inlined kernel from another file, and is valid for one CPU model only.
"""

import gc
import hashlib
import itertools
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, overload

import numba
from llvmlite import binding as llvm
from numba.core import bytecode, compiler, sigutils
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import _nrt_python
from numba.core.serialize import dumps
from numba.core.types.containers import BaseNamedTuple, BaseTuple

# Imported as a module, which leaves its source out of the cache key: it does not affect the generated code.
from mlspark.numeric.compiler import kernel_cache
from mlspark.numeric.compiler.codegen import KernelCodegen
from mlspark.numeric.compiler.cpu_levels import get_cpu_level, list_loadable_levels
from mlspark.numeric.compiler.source_hash import hash_module_sources

# Kernels accept any NumPy scalar or array that Numba can type, which a Python signature cannot express.
Function = Callable[..., Any]


@overload
def kernel(function: Function, /, **options: Any) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function on its first call. `options` are those of `numba.njit`.

    Import another module's kernels and constants by name (`from mlspark.a.b import c`): the cache key covers only
    modules imported in that form.
    """
    if function is None:
        return partial(kernel, **options)
    if numba.config.DISABLE_JIT:
        return function
    return _Kernel(function, {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options})


def no_alloc_kernel(function: Function) -> Function:
    """Compile a kernel that allocates and returns no array, without reference counting.

    It compiles faster, and a call that passes tuples of arrays no longer costs two atomic updates for each of them.
    """
    return kernel(function, _nrt=False)


def inlined_kernel(function: Function) -> Function:
    """Like `no_alloc_kernel`, but inlined into each caller. For small functions in hot loops."""
    return kernel(function, _nrt=False, forceinline=True)


class _KernelTarget:
    """Numba's CPU target, with `KernelCodegen` as its back end."""

    options = cpu_target.options
    typing_context = cpu_target.typing_context

    @cached_property
    def target_context(self) -> Any:
        # Numba registers these only while it imports all its implementations, which loading does not need.
        for name, address in _nrt_python.c_helpers.items():
            llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
        return cpu_target.target_context.subtarget(_internal_codegen=KernelCodegen("mlspark"), cached_internal_func={})


class _Dispatcher(CPUDispatcher):
    targetdescr = _KernelTarget()

    def __init__(self, function: Function, options: dict[str, Any], suffix: str) -> None:
        super().__init__(function, targetoptions={"nopython": True, **options})
        if function.__module__.startswith("mlspark."):
            self._cache = _Cache(function, suffix)


class _Kernel(_Dispatcher):
    """An entry point. Calls from other kernels use a second dispatcher, which generates no machine code."""

    def __init__(self, function: Function, options: dict[str, Any]) -> None:
        super().__init__(function, options, "object")
        self._get_callee = cache(partial(_Dispatcher, function, options | {"no_cpython_wrapper": True}, "bitcode"))

    def compile(self, signature: Any) -> Any:
        """On a cache miss, compile under a file lock, so that concurrent workers load the one result."""
        argument_types, _ = sigutils.normalize_signature(signature)
        with global_compiler_lock, _pause_garbage_collection():
            if argument_types in self.overloads:
                return self.overloads[argument_types].entry_point
            if result := self._cache.load_overload(argument_types, self.targetctx):
                self._cache_hits[argument_types] += 1
                self.add_overload(result)
                return result.entry_point
            _initialize_compiler(os.getpid())
            if not isinstance(self._cache, _Cache):
                return super().compile(argument_types)
            with kernel_cache.lock_entry(self._cache.get_entry_name(argument_types, get_cpu_level())):
                return super().compile(argument_types)

    @property
    def _numba_type_(self) -> Any:
        return self._get_callee()._numba_type_

    def __reduce__(self) -> str:
        """Pickle by name, as a plain function does, so that a task finds the cached code."""
        return self.__qualname__


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _initialize_compiler(_process_id: int) -> None:
    # The first context to be refreshed compiles Numba's runtime library, which belongs in Numba's own engine.
    cpu_target.target_context.refresh()
    # Symbol names contain this counter, and the linker merges equal names in code that different processes cached.
    bytecode.FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(6)))


class _Cache(NullCache):
    """Converts between Numba's compile results and the entries of `kernel_cache`."""

    def __init__(self, function: Any, suffix: str) -> None:
        module = function.__module__
        self._prefix = f"{module}-{hash_module_sources(module)}/{function.__name__}"
        self._line_number = function.__code__.co_firstlineno
        self._suffix = suffix

    def get_entry_name(self, argument_types: Any, cpu_level: str) -> str:
        description = repr([self._line_number, *map(_describe_type, argument_types)])
        return f"{self._prefix}-{hashlib.sha256(description.encode()).hexdigest()[:16]}.{cpu_level}.{self._suffix}"

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        for cpu_level in list_loadable_levels(get_cpu_level()):
            if content := kernel_cache.load_entry(self.get_entry_name(argument_types, cpu_level)):
                code, defined_symbols, undefined_symbols, fields = pickle.loads(content)
                if fields["signature"].args == tuple(argument_types) and _resolve_symbols(undefined_symbols):
                    library = context.codegen().create_library(self._prefix)
                    library.import_code(code, defined_symbols)
                    return _build_compile_result(context, library, fields)
        return None

    def save_overload(self, argument_types: Any, result: Any) -> None:
        environments = result._find_referenced_environments()
        _set_environments(result.library, environments)
        # Dynamic globals are addresses in this process.
        if result.library.has_dynamic_globals:
            return
        result.fndesc.typemap = result.fndesc.calltypes = None
        fields = {name: getattr(result, name) for name in ("fndesc", "environment", "signature")}
        content = dumps((*result.library.export_code(), fields | {"referenced_envs": environments}))
        kernel_cache.save_entry(self.get_entry_name(argument_types, get_cpu_level()), content)


def _describe_type(numba_type: Any) -> Any:
    """Return a description that is equal in every process. The name of a named tuple's type omits its field names."""
    if isinstance(numba_type, BaseNamedTuple):
        return [repr(numba_type.instance_class), numba_type.fields, *map(_describe_type, numba_type)]
    if isinstance(numba_type, BaseTuple):
        return [*map(_describe_type, numba_type)]
    return str(numba_type)


def _resolve_symbols(names: list[str]) -> bool:
    """Return whether this process defines all of `names`. LLVM aborts on an undefined symbol."""
    if not all(map(llvm.address_of_symbol, names)):
        cpu_target.target_context.refresh()
    return all(map(llvm.address_of_symbol, names))


def _build_compile_result(context: Any, library: Any, fields: dict[str, Any]) -> Any:
    entry_point = context.get_executable(library, fields["fndesc"], fields["environment"])
    _set_environments(library, fields["referenced_envs"])
    return compiler.compile_result(
        typing_context=context.typing_context,
        target_context=context,
        library=library,
        entry_point=entry_point,
        objectmode=False,
        lifted=(),
        **fields,
    )


def _set_environments(library: Any, environments: list[Any]) -> None:
    for environment in environments:
        library.codegen.set_env(environment.env_name, environment)
