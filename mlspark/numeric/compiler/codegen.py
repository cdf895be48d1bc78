"""The LLVM back end of kernels: whole-program optimisation for a named CPU level.

Numba optimises every function and generates its machine code, and repeats both inside each direct or indirect caller.
Here a callee stays LLVM IR, and both steps run once, on an entry point (a kernel called from Python) with all its
callees. The back end has its own execution engine, so it does not affect other Numba code in the process.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen

from mlspark.numeric.compiler.cpu_levels import get_cpu_level

_WRAPPER_PREFIX = "_ZN7cpython"
_ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"
_OPTIMIZATION_LEVEL = 2


class KernelLibrary(codegen.JITCodeLibrary):
    """The code of one function and its callees."""

    def _optimize_functions(self, module: Any) -> None:
        """Run only the cheap passes that shrink Numba's IR and remove redundant reference counting."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if function.is_declaration:
                continue
            if function.name.startswith(_WRAPPER_PREFIX):
                # The CPython wrapper is long, and only converts the arguments.
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
                continue
            passes = llvm.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.add_refprune_pass()
            passes.run(function, self._codegen._pass_builder())

    def finalize(self) -> None:
        self._raise_if_finalized()
        module = self._final_module
        is_entry_point = any(function.name.startswith(_WRAPPER_PREFIX) for function in module.functions)
        own_variables = {variable.name for variable in module.global_variables}
        for library in dict.fromkeys(self._linking_libraries):
            module.link_in(library._get_module_for_linking(), preserve=True)
        if not is_entry_point:
            self._finalize_dynamic_globals()
            self._finalized = True
            return
        # Callees stay `linkonce_odr` during optimisation. If they were internal, LLVM would inline each one that has a
        # single caller, and the loops of the resulting large function would spill registers.
        self._set_environment_linkage("linkonce_odr", own_variables)
        self._optimize_final_module()
        self._set_environment_linkage("common", own_variables)
        # The object code is self-contained: no call resolves to a weak symbol of another entry point.
        for function in module.functions:
            if not function.is_declaration and not function.name.startswith(_WRAPPER_PREFIX):
                function.linkage = "internal"
        passes = llvm.create_new_module_pass_manager()
        passes.add_dead_arg_elimination_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, self._codegen._pass_builder())
        module.verify()
        self._finalize_final_module()

    def _set_environment_linkage(self, linkage: str, excluded_names: set[str]) -> None:
        """With `linkonce_odr`, LLVM drops the unused environments, whose modules a loader would have to import."""
        for variable in self._final_module.global_variables:
            if variable.name.startswith(_ENVIRONMENT_PREFIX) and variable.name not in excluded_names:
                variable.linkage = linkage

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(_OPTIMIZATION_LEVEL)
        options.loop_vectorization = True
        options.slp_vectorization = False
        # Unrolling more than doubles the code to optimise. The vectoriser still interleaves its loops.
        options.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def export_code(self) -> tuple[bytes, list[str], list[str]]:
        """Return an entry point's object code or a callee's bitcode, and its defined and undefined symbols."""
        module = self._final_module
        if not self._compiled:
            return module.as_bitcode(), [], []
        local_linkages = (llvm.Linkage.internal, llvm.Linkage.private)
        symbols = [
            value for value in (*module.functions, *module.global_variables) if value.linkage not in local_linkages
        ]
        defined = [symbol.name for symbol in symbols if not symbol.is_declaration]
        undefined = [symbol.name for symbol in symbols if symbol.is_declaration and not symbol.name.startswith("llvm.")]
        return self._get_compiled_object(), defined, undefined

    def import_code(self, code: bytes, defined_symbols: list[str]) -> None:
        if defined_symbols:
            self.enable_object_caching()
            self._set_compiled_object(code)
            self._finalize_final_module()
            self._codegen._engine._defined_symbols.update(defined_symbols)
        else:
            self._final_module = llvm.parse_bitcode(code)
            self._finalized = True


class KernelCodegen(codegen.JITCPUCodegen):
    _library_class = KernelLibrary

    def _get_host_cpu_name(self) -> str:
        return get_cpu_level()

    def _get_host_cpu_features(self) -> str:
        return ""

    def _customize_tm_options(self, options: dict[str, Any]) -> None:
        super()._customize_tm_options(options)
        options["opt"] = _OPTIMIZATION_LEVEL

    def set_env(self, name: str, environment: Any) -> None:
        # A callee has no machine code, and therefore no variable to set.
        if self._engine.is_symbol_defined(name):
            super().set_env(name, environment)

    def insert_unresolved_ref(self, _builder: Any, _function_type: Any, name: str) -> Any:
        raise NotImplementedError(f"Kernels cannot be mutually recursive, or recurse with other argument types: {name}")
