"""Models as format 1 stored them. `NAME/expected/INPUT.TABLE.parquet` is what `predict` then made of that input."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.outputs import approximate_floats, read_flat_values

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("expected", sorted(FORMAT_1.glob("*/expected/*")), ids=lambda path: path.parts[-3])
def test_stored_model_reproduces_its_predictions(job, expected):
    source, table, _ = expected.name.split(".")
    result = job("predict", "--model", expected.parents[1], "--input", FORMAT_1 / f"inputs/{source}.parquet")
    columns = pq.read_schema(expected).names
    # Only a classifier's `score` is new.
    assert pq.read_table(result.directory / table).column_names in (columns, [*columns, "score"])
    assert read_flat_values(result.directory / table, columns) == approximate_floats(read_flat_values(expected))
