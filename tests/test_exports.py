import subprocess
import sys
import zipfile
from pathlib import Path

import mlspark

PROGRAM = """
import sys
import mlspark.fpm

assert ".zip" in mlspark.fpm.__file__
assert "pyspark.ml" not in sys.modules
assert {"Apriori", "FPGrowthModel"} <= set(mlspark.fpm.__all__)
assert mlspark.fpm.FPGrowth.__module__ == "mlspark.fpm.estimators"
"""


def test_exports_load_lazily_from_a_zip(tmp_path):
    package = Path(mlspark.__file__).parent
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        for path in package.rglob("*"):
            if path.is_file() and path.suffix != ".pyc":
                archive.write(path, path.relative_to(package.parent))
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, 'code.zip'){PROGRAM}"], cwd=tmp_path, check=True
    )
