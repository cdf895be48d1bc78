"""The back end of `numeric.jit`: code generation, CPU levels, and the cache of machine code."""
