"""Task functions for vocabulary selection: term statistics are shuffled by hash, then merged and pruned."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlspark.errors import InputError
from mlspark.numeric.arrow import from_numpy, to_numpy
from mlspark.numeric.hashing import partition_by_hash
from mlspark.numeric.row_selection import concat_rows, take_rows
from mlspark.preprocessing.vocabulary import encode_values
from mlspark.text.counting import TermCounts

MAX_TERM_COUNT = 20_000_000

# A task merges its buffer above twice this many terms, and emits the result if more than this many are distinct.
_MERGE_TERM_COUNT = 2_000_000


class TermStats(NamedTuple):
    """Distinct terms with their document and collection frequencies, over `document_count` documents."""

    terms: pa.Array
    document_frequencies: np.ndarray
    collection_frequencies: np.ndarray
    document_count: int
    decode_error_count: int

    def take(self, indices: np.ndarray) -> TermStats:
        return TermStats(*take_rows(self[:3], indices), *self[3:])


class VocabularyConfig(NamedTuple):
    min_df: float
    max_df: float
    max_features: int | None


def compute_term_stats(counts: TermCounts) -> TermStats:
    frequencies = np.diff(counts.postings.offsets), counts.collection_frequencies
    return TermStats(counts.terms, *frequencies, len(counts.document_lengths), counts.decode_error_count)


def partition_stats(partition_count: int, parts: Iterable[TermStats]) -> Iterator[tuple[int, TermStats]]:
    """Hash-partition the terms for `Blocks.exchange`. Every partition receives the document count."""
    for stats in _merge_buffered(parts):
        yield from enumerate(map(stats.take, partition_by_hash(stats.terms, partition_count)))


def prune_stats(config: VocabularyConfig, partition_count: int, parts: Iterable[TermStats]) -> Iterator[TermStats]:
    """Merge the statistics of one partition, and keep the terms that satisfy `config`."""
    merged_parts = list(_merge_buffered(parts))
    if not merged_parts:
        return
    stats = _merge_stats(merged_parts)
    # Compared as fractions, since 0.28 * 25 > 7 in floating point.
    fraction = stats.document_frequencies / stats.document_count
    meets_min_df = (fraction if config.min_df < 1 else stats.document_frequencies) >= config.min_df
    meets_max_df = (fraction if config.max_df <= 1 else stats.document_frequencies) <= config.max_df
    stats = stats.take(np.flatnonzero(meets_min_df & meets_max_df & (stats.document_frequencies > 0)))
    estimated_term_count = len(stats.terms) * partition_count
    if min(estimated_term_count, config.max_features or np.inf) > MAX_TERM_COUNT:
        raise InputError(
            f"The vocabulary would have about {estimated_term_count:,} terms, and the limit is {MAX_TERM_COUNT:,}: "
            "raise minDF, or set maxFeatures."
        )
    yield _select_most_frequent(stats, config.max_features)


def build_vocabulary(partitions: list[TermStats], config: VocabularyConfig) -> TermStats:
    """Concatenate the pruned `partitions`, apply `max_features`, and sort the terms by code point."""
    stats = _select_most_frequent(_concat_stats(partitions, *partitions[0][3:]), config.max_features)
    return stats.take(to_numpy(pc.sort_indices(stats.terms)))


def _select_most_frequent(stats: TermStats, max_count: int | None) -> TermStats:
    if max_count is None or max_count >= len(stats.terms):
        return stats
    keys = pa.RecordBatch.from_arrays([from_numpy(stats.collection_frequencies), stats.terms], ["occurrences", "term"])
    return stats.take(
        to_numpy(pc.select_k_unstable(keys, max_count, [("occurrences", "descending"), ("term", "ascending")]))
    )


def _merge_buffered(parts: Iterable[TermStats]) -> Iterator[TermStats]:
    buffer: list[TermStats] = []
    term_count = 0
    for stats in parts:
        buffer.append(stats)
        term_count += len(stats.terms)
        if term_count > 2 * _MERGE_TERM_COUNT:
            buffer = [_merge_stats(buffer)]
            term_count = len(buffer[0].terms)
            if term_count > _MERGE_TERM_COUNT:
                yield buffer.pop()
                term_count = 0
    if buffer:
        yield _merge_stats(buffer)


def _merge_stats(parts: list[TermStats]) -> TermStats:
    if len(parts) == 1:
        return parts[0]
    combined = _concat_stats(
        parts, sum(part.document_count for part in parts), sum(part.decode_error_count for part in parts)
    )
    codes, terms = encode_values(combined.terms)
    document_frequencies, collection_frequencies = (
        np.bincount(codes, counts, len(terms)).astype(np.int64) for counts in combined[1:3]
    )
    return TermStats(terms, document_frequencies, collection_frequencies, *combined[3:])


def _concat_stats(parts: list[TermStats], document_count: int, decode_error_count: int) -> TermStats:
    return TermStats(*concat_rows([part[:3] for part in parts]), document_count, decode_error_count)
