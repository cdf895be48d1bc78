"""Distinct values: counting them across blocks, and finding their index in a fixed list."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlspark.errors import InputError
from mlspark.numeric.arrow import from_numpy, is_null, to_numpy
from mlspark.numeric.hashing import hash_values
from mlspark.preprocessing.type_conversions import INTEGER_PATTERN

MAX_SMALL_VOCABULARY_SIZE = 100_000


@dataclass(frozen=True)
class ValueCounts:
    """Distinct non-null values, in unspecified order, and their counts. `+` merges two."""

    values: pa.Array
    counts: np.ndarray

    def __add__(self, other: ValueCounts) -> ValueCounts:
        return merge_counts([self, other])

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, indices: np.ndarray) -> ValueCounts:
        return ValueCounts(self.values.take(from_numpy(indices)), self.counts[indices])

    def sort_by_value(self) -> ValueCounts:
        return self.take(to_numpy(pc.sort_indices(self.values)))


def encode_values(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return an int32 code per value (-1 for null), and the distinct values in order of appearance."""
    encoded = column.dictionary_encode()
    return _fill_null_indices(encoded.indices), encoded.dictionary


def count_values(column: pa.Array) -> ValueCounts:
    codes, values = encode_values(column)
    return ValueCounts(values, np.bincount(codes + 1, minlength=len(values) + 1)[1:])


def merge_counts(parts: list[ValueCounts]) -> ValueCounts:
    codes, values = encode_values(pa.concat_arrays([part.values for part in parts]))
    counts = np.zeros(len(values), np.result_type(*(part.counts for part in parts)))
    np.add.at(counts, codes, np.concatenate([part.counts for part in parts]))
    return ValueCounts(values, counts)


@dataclass(frozen=True)
class Vocabulary:
    """Distinct values, each identified by its index."""

    values: pa.Array

    def __reduce__(self) -> tuple[type, tuple[pa.Array]]:
        return Vocabulary, (self.values,)

    def find_indices(self, column: pa.Array) -> np.ndarray:
        """Return each value's int32 index, or -1 if it is unknown or null."""
        column = convert_to_type(column, self.values.type)
        # Arrow rehashes the vocabulary in each call, which is efficient unless it is much longer than `column`.
        is_small = len(self.values) <= max(MAX_SMALL_VOCABULARY_SIZE, 2 * len(column))
        if is_small or pa.types.is_floating(column.type) or self._hash_index is None:
            return _fill_null_indices(pc.index_in(column, self.values, skip_nulls=True))
        hashes, order = self._hash_index
        # In sorted order, the binary searches stay in the cache.
        query_hashes = hash_values(column)
        query_order, candidates = np.argsort(query_hashes), np.empty(len(query_hashes), np.int32)
        candidates[query_order] = order[np.searchsorted(hashes, query_hashes[query_order]).clip(max=len(order) - 1)]
        is_equal = pc.equal(self.values.take(from_numpy(candidates)), column)
        return np.where(to_numpy(is_equal) & ~is_null(is_equal), candidates, np.int32(-1))

    @cached_property
    def _hash_index(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The sorted hashes and their values' indices; None in the rare case that two values share a hash."""
        hashes = hash_values(self.values)
        order = np.argsort(hashes).astype(np.int32)
        return (hashes[order], order) if np.diff(hashes[order]).all() else None


def convert_to_type(column: pa.Array, target: pa.DataType) -> pa.Array:
    """Cast `column` to `target`. A value with no equal in that type, such as `007` as an integer, becomes null."""
    if column.type == target:
        return column
    try:
        if pa.types.is_integer(target) and pa.types.is_string(column.type):
            is_integer = pc.match_substring_regex(column, INTEGER_PATTERN)
            column = pc.if_else(is_integer, _strip_zero_fractions(column), pa.scalar(None, column.type))
            column = column.cast(pa.decimal128(20))
        if pa.types.is_integer(target):
            converted = column.cast(target, safe=False)
            common_type = pa.float64() if pa.types.is_floating(column.type) else pa.decimal256(60, 20)
            is_equal = pc.equal(converted.cast(common_type, safe=False), column.cast(common_type))
            return pc.if_else(is_equal, converted, pa.scalar(None, target))
        return column.cast(target)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise InputError(
            f"The model was fitted on values of type {target}, but the input has type {column.type}."
        ) from None


def find_category_indices(categories: pa.Array, column: pa.Array) -> np.ndarray:
    """Return each string's int32 index in `categories`, or -1.

    A string with no exact match takes that of an equivalent one: "1.0" matches "1", and "TRUE" matches "true".
    """
    indices = Vocabulary(categories).find_indices(column)
    is_unmatched = (indices < 0) & ~is_null(column)
    if is_unmatched.any():
        unmatched = _normalize_categories(column.filter(from_numpy(is_unmatched)))
        indices = indices.copy()
        indices[is_unmatched] = _fill_null_indices(pc.index_in(unmatched, _normalize_categories(categories)))
    return indices


def match_categories(categories: Mapping[str, pa.Array], batch: pa.RecordBatch) -> pa.RecordBatch:
    """In each column that has string `categories`, replace a value by its equivalent among them, if it has one."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name, known_values in categories.items():
        if pa.types.is_string(known_values.type):
            column = columns[name] = columns[name].cast(known_values.type)
            if not pc.all(pc.is_in(column.drop_null(), known_values), min_count=0).as_py():
                indices = find_category_indices(known_values, column)
                columns[name] = pc.coalesce(known_values.take(pa.array(indices, mask=indices < 0)), column)
    return pa.record_batch(columns)


def apply_with_known_categories[T](
    function: Callable[[pa.RecordBatch], T], categories: Mapping[str, pa.Array], batch: pa.RecordBatch
) -> T:
    return function(match_categories(categories, batch))


def _normalize_categories(strings: pa.Array) -> pa.Array:
    is_boolean = pc.match_substring_regex(strings, "^(?i:true|false)$")
    return pc.if_else(is_boolean, pc.utf8_lower(strings), _strip_zero_fractions(strings))


def _strip_zero_fractions(strings: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(strings, "[.,]0")).as_py():
        return strings
    return pc.replace_substring_regex(strings, INTEGER_PATTERN, r"\1")


def _fill_null_indices(indices: pa.Array) -> np.ndarray:
    return np.where(is_null(indices), np.int32(-1), to_numpy(indices)) if indices.null_count else to_numpy(indices)
