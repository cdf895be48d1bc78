"""Spark puts a zip of PySpark's sources first on the path, and Python compiles those anew in every process."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

# In the shipped libraries: the driver's PySpark, with its bytecode.
PYSPARK_BYTECODE_ZIP = "pyspark_bytecode.zip"


def prefer_compiled_pyspark() -> None:
    """Import the same code with its bytecode: the shipped copy, or the installation that contains Spark's zip."""
    if shipped := [str(path.absolute()) for entry in sys.path if (path := Path(entry, PYSPARK_BYTECODE_ZIP)).is_file()]:
        sys.path.insert(0, shipped[0])
        return
    others = [entry for entry in sys.path if Path(entry).name != "pyspark.zip"]
    installed = PathFinder.find_spec("pyspark", others)
    if installed and installed.origin:
        bundled_zip = Path(installed.origin).with_name("python").resolve() / "lib/pyspark.zip"
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != bundled_zip]
