"""Lookup of an itemset's count by a 128-bit signature: the sum of a pseudorandom key per item.

A subset's signature is computed by subtraction, and the table stores no items. A lookup is wrong only if two itemsets
in one probe sequence collide in 64 bits: about once in 10^10 runs of 10^9 lookups.
"""

import numpy as np

from mlspark.fpm.sets import SetArray
from mlspark.numeric.hashing import mix_bits
from mlspark.numeric.intrinsics import prefetch
from mlspark.numeric.jit import no_alloc_kernel

_PREFETCH_DISTANCE = 16


def compute_signatures(sets: SetArray) -> np.ndarray:
    """Return an int64 (sets, 2) array: column 0 selects the hash slot, and column 1 is the fingerprint stored in it."""
    signatures = np.empty((len(sets.offsets) - 1, 2), np.int64)
    _compute_signatures(sets, signatures)
    return signatures


def compute_shard_ids(signatures: np.ndarray, shard_count: int) -> np.ndarray:
    return (signatures[:, 0] >> 40) % shard_count


class CountTable:
    """An open-addressing hash table from signatures to positive counts, with capacity for `size` entries."""

    def __init__(self, size: int) -> None:
        self.slots = np.zeros((1 << (size + size // 3).bit_length(), 2), np.int64)

    def add(self, signatures: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Store `counts`, and return the mask of the `signatures` that were absent."""
        is_new = np.empty(len(counts), np.bool_)
        _insert_counts(self.slots, signatures, counts, is_new)
        return is_new

    def get_counts(self, signatures: np.ndarray) -> np.ndarray:
        """Return each signature's count, or 0 if it is absent."""
        counts = np.empty(len(signatures), np.int64)
        _look_up_counts(self.slots, signatures, counts)
        return counts


@no_alloc_kernel
def _compute_signatures(sets: SetArray, signatures: np.ndarray) -> None:
    """Write the signature of each of `sets` to `signatures`, int64 (sets, 2)."""
    for row in range(len(signatures)):
        slot_hash = fingerprint = np.uint64(0)
        for position in range(sets.offsets[row], sets.offsets[row + 1]):
            key = mix_bits(np.uint64(sets.items[position]))
            slot_hash += key
            fingerprint += mix_bits(key)
        signatures[row, 0], signatures[row, 1] = np.int64(slot_hash), np.int64(fingerprint)


@no_alloc_kernel
def find_slot(slots: np.ndarray, signatures: np.ndarray, row: int) -> int:
    """Return the slot of `signatures[row]`, or an empty one. `slots` is int64 (2^k, 2): fingerprint and count."""
    mask = len(slots) - 1
    prefetch(slots, 2 * (signatures[min(row + _PREFETCH_DISTANCE, len(signatures) - 1), 0] & mask))
    slot = signatures[row, 0] & mask
    while slots[slot, 1] and slots[slot, 0] != signatures[row, 1]:
        slot = (slot + 1) & mask
    return slot


@no_alloc_kernel
def _insert_counts(slots: np.ndarray, signatures: np.ndarray, counts: np.ndarray, is_new: np.ndarray) -> None:
    for row in range(len(counts)):
        slot = find_slot(slots, signatures, row)
        is_new[row] = not slots[slot, 1]
        slots[slot, 0], slots[slot, 1] = signatures[row, 1], counts[row]


@no_alloc_kernel
def _look_up_counts(slots: np.ndarray, signatures: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(counts)):
        counts[row] = slots[find_slot(slots, signatures, row), 1]
