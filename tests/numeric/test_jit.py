import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import mlspark
from mlspark.numeric.compiler.codegen import KernelCodegen
from mlspark.numeric.compiler.cpu_levels import list_host_levels, list_supported_levels
from mlspark.numeric.hashing import mix_bits

PROGRAM = (
    "import numpy; from mlspark.numeric.hashing import mix_bits; "
    "print(mix_bits(numpy.uint64(0)), len(mix_bits.stats.cache_hits))"
)
# The first output of SplitMix64 from state 0, as published with the generator.
MIXED_ZERO = str(0xE220A8397B1DCDAF)
CALLERS = """
from mlspark.numeric.jit import kernel

@kernel
def reverse_values(values):
    if len(values) == 0:
        raise ValueError("size", len(values))
    return values[::-1].copy()

@kernel
def sum_reversed(values):
    return reverse_values(values).sum()

@kernel
def get_last(values):
    return reverse_values(values)[0]
"""


def run_program(directory, program=PROGRAM, **environment):
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.fixture
def source_copy(tmp_path):
    return shutil.copytree(Path(mlspark.__file__).parent, tmp_path / "source/mlspark").parent


def test_a_package_in_a_zip_compiles_once(tmp_path, source_copy):
    environment = {
        "PYTHONPATH": shutil.make_archive(str(tmp_path / "package"), "zip", source_copy),
        "XDG_CACHE_HOME": tmp_path,
    }
    program = PROGRAM + "; import mlspark; assert '.zip' in mlspark.__file__"
    (tmp_path / "empty").mkdir()
    assert [run_program(tmp_path / "empty", program, **environment) for _ in range(2)] == [
        [MIXED_ZERO, "0"],
        [MIXED_ZERO, "1"],
    ]


def test_an_edit_to_an_imported_module_invalidates_the_cache(tmp_path, source_copy):
    run_program(source_copy, XDG_CACHE_HOME=tmp_path)
    with open(source_copy / "mlspark/numeric/arrow.py", "a") as imported:
        imported.write("# edited\n")
    assert run_program(source_copy, XDG_CACHE_HOME=tmp_path) == [MIXED_ZERO, "0"]


def test_directories_that_others_can_write_are_not_used(tmp_path):
    shared = [tmp_path / "home/mlspark", tmp_path / f"mlspark-{os.getuid()}"]
    for directory in shared:
        directory.mkdir(parents=True)
        directory.chmod(0o777)
    assert run_program(tmp_path, XDG_CACHE_HOME=tmp_path / "home", TMPDIR=tmp_path) == [MIXED_ZERO, "0"]
    assert [list(directory.iterdir()) for directory in shared] == [[], []]


def test_an_unwritable_home_falls_back_to_the_temporary_directory(tmp_path):
    (tmp_path / "file").touch()
    environment = {"XDG_CACHE_HOME": tmp_path / "file/cache", "TMPDIR": tmp_path}
    assert [run_program(tmp_path, **environment)[1] for _ in range(2)] == ["0", "1"]


def test_corrupt_cache_files_are_recompiled_and_repaired(tmp_path):
    run_program(tmp_path, XDG_CACHE_HOME=tmp_path)
    (path,) = tmp_path.rglob("*.object")
    entry = path.read_bytes()
    for corrupt_entry in (b"", entry[: len(entry) // 2], entry[:200] + bytes([entry[200] ^ 1]) + entry[201:]):
        path.write_bytes(corrupt_entry)
        assert run_program(tmp_path, XDG_CACHE_HOME=tmp_path) == [MIXED_ZERO, "0"], len(corrupt_entry)
    assert run_program(tmp_path, XDG_CACHE_HOME=tmp_path) == [MIXED_ZERO, "1"]


def test_loading_imports_neither_numbas_implementations_nor_scipy_linalg(tmp_path):
    program = PROGRAM + "; import sys; print('numba.np.arraymath' in sys.modules, 'scipy.linalg' in sys.modules)"
    run_program(tmp_path, XDG_CACHE_HOME=tmp_path)
    assert run_program(tmp_path, program, XDG_CACHE_HOME=tmp_path) == [MIXED_ZERO, "1", "False", "False"]


@pytest.mark.skipif("x86-64-v3" not in list_host_levels(), reason="needs a CPU with three levels")
def test_a_cpu_loads_no_code_of_a_higher_level_and_reuses_a_compatible_lower_one(tmp_path):
    hit_counts = [
        run_program(tmp_path, XDG_CACHE_HOME=tmp_path, MLSPARK_CPU_LEVEL=level)[1]
        for level in ("x86-64-v3", "x86-64", "x86-64-v2")
    ]
    assert hit_counts == ["0", "0", "1"]
    assert {path.suffixes[-2] for path in tmp_path.rglob("*.object")} == {".x86-64", ".x86-64-v3"}


def test_a_level_needs_all_its_features_and_those_of_the_lower_levels():
    triple = "x86_64-unknown-linux-gnu"
    for missing_feature, expected in [
        (None, "x86-64-v4"),
        ("avx512vl", "x86-64-v3"),
        ("fma", "x86-64-v2"),
        ("popcnt", "x86-64"),
    ]:
        features = SimpleNamespace(get=lambda name, missing=missing_feature: name != missing)
        assert list_supported_levels(triple, features)[-1] == expected
    assert list_supported_levels("aarch64-unknown-linux-gnu", {"neon": True}) == ["generic"]


def test_a_cached_callee_links_into_a_new_entry_point_and_raises_its_exception(tmp_path, source_copy):
    (source_copy / "mlspark/example.py").write_text(CALLERS)
    program = "import numpy; from mlspark.example import *; print({}(numpy.arange(3)))"
    assert run_program(source_copy, program.format("sum_reversed"), XDG_CACHE_HOME=tmp_path) == ["3"]
    program = program.format("get_last") + (
        "; print(len(reverse_values._get_callee().stats.cache_hits))\n"
        "try: get_last(numpy.arange(0))\n"
        "except ValueError as error: print(*error.args)"
    )
    outputs = [run_program(source_copy, program, XDG_CACHE_HOME=tmp_path) for _ in range(2)]
    assert outputs == [["2", "1", "size", "0"], ["2", "0", "size", "0"]]


def test_a_plain_numba_function_keeps_numbas_back_end_and_can_call_a_kernel():
    function = numba.njit(lambda value: mix_bits(value))
    assert str(function(np.uint64(0))) == MIXED_ZERO
    assert not isinstance(function.targetctx.codegen(), KernelCodegen)
