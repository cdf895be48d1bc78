"""Distributed ids, partitioned and ordered by hash so that their indices do not depend on the partitioning."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlspark.numeric.arrow import from_numpy, is_null
from mlspark.numeric.hashing import hash_values
from mlspark.preprocessing.vocabulary import Vocabulary, convert_to_type, encode_values

SKETCH_SAMPLING_FACTOR = 4096

# Spark has no unsigned integers, and reads Parquet's uint64 as this type.
_UINT64_DECIMAL = pa.decimal128(20, 0)
_MAX_INT64_DIGITS = 18


def find_invalid_ids(column: pa.Array, role: str) -> dict[str, np.ndarray]:
    """Return masks of the invalid ids. A float or decimal, as from `StringIndexer`, is valid if it is integral."""
    return {
        f"the {role} is null": is_null(column),
        f"the {role} is not a whole number of 64 bits": is_null(_convert_to_integral(column)),
    }


def get_common_id_type(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Return a type that holds the ids of both."""
    if left == right:
        return left
    if pa.string() in (left, right):
        return pa.string()
    digit_count = max(map(_count_integer_digits, (left, right)))
    return (
        pa.decimal128(max(digit_count, _UINT64_DECIMAL.precision), 0) if digit_count > _MAX_INT64_DIGITS else pa.int64()
    )


def convert_ids(ids: pa.Array, target: pa.DataType) -> pa.Array:
    """Convert as `convert_to_type` does, but format an integral float or decimal as an integer."""
    if ids.type == target:
        return ids
    ids = _convert_to_integral(ids)
    return _convert_to_decimal(ids, target) if pa.types.is_decimal(target) else convert_to_type(ids, target)


def compute_partition_ids(ids: pa.Array, partition_count: int) -> np.ndarray:
    """Return each id's int32 partition id. A partition is a hash range, so indices are contiguous within it."""
    high_bits = hash_values(ids) >> np.uint64(32)
    return (high_bits * np.uint64(partition_count) >> np.uint64(32)).astype(np.int32)


def assign_id_indices(ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return an int32 index for each of the non-null `ids`, and the distinct ids in hash order."""
    codes, distinct_ids = encode_values(ids)
    order = np.argsort(hash_values(distinct_ids))
    indices = np.empty(len(order), np.int32)
    indices[order] = np.arange(len(order), dtype=np.int32)
    return indices[codes], distinct_ids.take(from_numpy(order))


def sketch_ids(ids: pa.Array) -> np.ndarray:
    """Return the distinct hashes of one id in `SKETCH_SAMPLING_FACTOR`, whose union estimates the id count."""
    hashes = hash_values(ids)
    return np.unique(hashes[hashes < np.uint64(2**64 // SKETCH_SAMPLING_FACTOR)])


class IdVocabulary(Vocabulary):
    """Looks up ids of any type, converted by `convert_ids`."""

    def __reduce__(self) -> tuple[type, tuple[pa.Array]]:
        return IdVocabulary, (self.values,)

    def find_indices(self, column: pa.Array) -> np.ndarray:
        return super().find_indices(convert_ids(column, self.values.type))


def build_id_vocabulary(ids: pa.Array) -> Vocabulary:
    return IdVocabulary(_convert_to_integral(ids))


def _convert_to_integral(ids: pa.Array) -> pa.Array:
    """Convert floats and decimals to int64, or to a decimal of scale 0 if their type needs it. A fraction is null."""
    if not (pa.types.is_floating(ids.type) or pa.types.is_decimal(ids.type)):
        return ids
    target = get_common_id_type(ids.type, pa.int64())
    return _convert_to_decimal(ids, target) if pa.types.is_decimal(target) else convert_to_type(ids, target)


def _count_integer_digits(id_type: pa.DataType) -> int:
    """Return the digits before a decimal type's point, and 0 for any other type."""
    return id_type.precision - id_type.scale if pa.types.is_decimal(id_type) else 0


def _convert_to_decimal(ids: pa.Array, target: pa.DataType) -> pa.Array:
    """Convert to a decimal type of at least 19 integer digits. An id with no equal there, such as `007`, is null."""
    if ids.type == target:
        return ids
    if pa.types.is_string(ids.type):
        pattern = rf"^(0|-?[1-9]\d{{0,{_count_integer_digits(target) - 1}}})$"
        return pc.if_else(pc.match_substring_regex(ids, pattern), ids, pa.scalar(None, ids.type)).cast(target)
    if pa.types.is_decimal(ids.type):
        # The unsafe cast truncates fractions, and checks no precision: an id too long for `target` matches no other.
        converted = ids.cast(target, safe=False)
        return pc.if_else(pc.equal(converted.cast(ids.type, safe=False), ids), converted, pa.scalar(None, target))
    return ids.cast(target)
