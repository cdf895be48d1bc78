"""Comparing the tables that two runs wrote."""

import pyarrow.parquet as pq
import pytest


def read_flat_values(path, columns=None):
    """Every value of a table, with the rows ordered by their values that are not floats."""
    rows = [list(_iter_leaf_values(row)) for row in pq.read_table(path, columns=columns).to_pylist()]
    rows.sort(key=lambda row: str([value for value in row if not isinstance(value, float)]))
    return [value for row in rows for value in row]


def approximate_floats(values):
    return [pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value for value in values]


def _iter_leaf_values(value):
    if isinstance(value, dict | list):
        for element in value.values() if isinstance(value, dict) else value:
            yield from _iter_leaf_values(element)
    else:
        yield value
