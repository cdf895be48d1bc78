"""The two ways to send one side's vectors to the tasks that solve the other side. The ratings are never reshuffled.

`BroadcastExchange` gathers each side and sends it in full. `ShuffleExchange` keeps each vector in the partition that
solves it, and sends a partition only the vectors that its ratings refer to, so the driver receives only summaries.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from mlspark.engine.blocks import Blocks, add_values
from mlspark.engine.serialization import GatheredValue
from mlspark.recommendation.als.tasks import AlsBlock, HalfStep, HalfStepSummary
from mlspark.recommendation.data.distributed_table import (
    Partitioner,
    concat_chunks,
    create_row_requests,
    distribute_rows,
    find_distinct_indices,
    partition_by_modulo,
    serve_row_requests,
)
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.rating_matrix import RatingMatrix
from mlspark.recommendation.data.user_state import UserState
from mlspark.recommendation.factorization.factors import ITEMS, USERS

_NO_VECTORS = np.empty((0, 0), np.float32)
# Every partition returns a summary. Above this total they are reduced in the cluster, at the cost of a further pass.
_MAX_GATHERED_SUMMARY_BYTES = 64 << 20


class _GatheredSide(NamedTuple):
    vectors: IndexedRows
    summary: HalfStepSummary

    @classmethod
    def from_results(cls, results: list[IndexedRows | HalfStepSummary]) -> _GatheredSide:
        return cls(_concat_vectors(results), reduce(add_values, _select_summaries(results)))

    @classmethod
    def from_chunks(cls, summary: HalfStepSummary, chunks: list[IndexedRows]) -> _GatheredSide:
        return cls(_concat_vectors(chunks), summary)


class PackedRatings(NamedTuple):
    """The ratings in the layout of one exchange class, by side. Several fits can share them."""

    blocks: Sequence[Blocks[Any]]
    # Only for `ShuffleExchange`: the other side's vectors that each partition needs.
    requests: Sequence[Blocks[Any]] = ()


class BroadcastExchange:
    def __init__(self, matrix: RatingMatrix, packed: PackedRatings) -> None:
        self._matrix, self._blocks = matrix, packed.blocks
        self._results: dict[int, GatheredValue[_GatheredSide]] = {}

    @staticmethod
    @contextmanager
    def pack_ratings(matrix: RatingMatrix, users: Blocks[AlsBlock], items: Blocks[AlsBlock]) -> Iterator[PackedRatings]:
        with items.cache() as cached_items:
            yield PackedRatings((users, cached_items))

    def run(self, step: HalfStep, checkpoint: bool) -> HalfStepSummary:
        solve = partial(_solve_with_broadcast, step, self._results.get(1 - step.side), self._results.get(step.side))
        return self.store_results(step, self._blocks[step.side].map_partitions(solve))

    def store_results(self, step: HalfStep, results: Blocks[Any]) -> HalfStepSummary:
        """Make `results`, which are vectors and summaries, the current state of `step.side`."""
        side, previous = step.side, self._results.get(step.side)
        row_count = self._matrix.stats.user_count if side == USERS else len(self._matrix.catalog.ids)
        vector_bytes = 4 * step.objective.padded_size * row_count
        if results.partition_count * step.summary_bytes <= _MAX_GATHERED_SUMMARY_BYTES:
            self._results[side] = results.gather(_GatheredSide.from_results, vector_bytes)
        else:
            with results.cache() as cached:
                concat = partial(_GatheredSide.from_chunks, _reduce_summaries(cached))
                self._results[side] = cached.map_partitions(_select_vectors).gather(concat, vector_bytes)
        if previous:
            previous.release()
        return self._results[side].open().summary

    def get_users(self) -> Blocks[UserState]:
        return self._matrix.get_user_states().map(partial(_attach_gathered_vectors, self._results[USERS]))

    def get_items(self) -> Blocks[IndexedRows]:
        return distribute_rows(self._matrix.users, self._results[ITEMS].open().vectors)

    def close(self) -> None:
        for side in self._results.values():
            side.release()


class ShuffleExchange:
    def __init__(self, matrix: RatingMatrix, packed: PackedRatings) -> None:
        self._matrix, self._partition_count = matrix, matrix.users.partition_count
        self._blocks, self._requests = packed
        self._results: dict[int, Blocks[Any]] = {}
        self._checkpoints: list[Blocks[Any]] = []

    @staticmethod
    @contextmanager
    def pack_ratings(matrix: RatingMatrix, users: Blocks[AlsBlock], items: Blocks[AlsBlock]) -> Iterator[PackedRatings]:
        partition_count = users.partition_count
        # A partition's first value lists the other side's vectors that it needs. Its blocks follow.
        sides = [side.map_partitions(_reindex_blocks).cache() for side in (users, items)]
        fixed_partitioners: list[Partitioner] = [
            partial(partition_by_modulo, partition_count),
            matrix.user_indexer.find_partitions,
        ]
        requests = [
            blocks.map_partitions(partial(_request_vectors, partitioner, partition_count)).exchange(partition_count)
            for blocks, partitioner in zip(sides, fixed_partitioners, strict=True)
        ]
        with sides[USERS], sides[ITEMS], requests[USERS], requests[ITEMS]:
            yield PackedRatings(sides, requests)

    def run(self, step: HalfStep, checkpoint: bool) -> HalfStepSummary:
        side, blocks = step.side, self._blocks[step.side]
        received, previous = None, self._results.get(side)
        if fixed := self._results.get(1 - side):
            received = fixed.zip_partitions(self._requests[side], _serve_requests).exchange(self._partition_count)
        inputs = [part for part in (received, previous) if part]
        solved = blocks.zip_partitions(inputs, partial(_solve_with_shuffle, step))
        summary = self.store_results(step, solved, checkpoint)
        obsolete = [part for part in inputs if part not in self._checkpoints]
        if checkpoint:
            self._checkpoints.append(self._results[side])
        # A lost block's lineage reaches the checkpoints of both sides, so a pair stays until the next is complete.
        if checkpoint and side == USERS:
            obsolete.extend(self._checkpoints[:-2])
            del self._checkpoints[:-2]
        for part in obsolete:
            part.release()
        return summary

    def store_results(self, step: HalfStep, results: Blocks[Any], checkpoint: bool = False) -> HalfStepSummary:
        """Make `results` the current state of `step.side`. They must be partitioned as that side's ratings are."""
        self._results[step.side] = results.checkpoint() if checkpoint else results.cache()
        return _reduce_summaries(self._results[step.side])

    def get_users(self) -> Blocks[UserState]:
        build_user_state = partial(self._matrix.user_indexer.build_user_state, self._matrix.baseline)
        return self._matrix.users.zip_partitions(self._results[USERS], partial(_attach_local_vectors, build_user_state))

    def get_items(self) -> Blocks[IndexedRows]:
        return self._results[ITEMS].map_partitions(_select_vectors)

    def close(self) -> None:
        for part in self._results.values():
            part.release()


type FactorExchange = BroadcastExchange | ShuffleExchange


def _select_vectors(results: Iterable[Any]) -> Iterator[IndexedRows]:
    return (result for result in results if isinstance(result, IndexedRows))


def _select_summaries(results: Iterable[Any]) -> Iterator[HalfStepSummary]:
    return (result for result in results if isinstance(result, HalfStepSummary))


def _reduce_summaries(results: Blocks[Any]) -> HalfStepSummary:
    summary = results.map_partitions(_select_summaries).reduce(add_values)
    assert summary is not None
    return summary


def _concat_vectors(results: Iterable[Any]) -> IndexedRows:
    return concat_chunks(_NO_VECTORS, _select_vectors(results))


def _attach_vectors(vectors: IndexedRows, users: UserState) -> UserState:
    return users._replace(vectors=vectors.lookup(users.indices))


def _attach_gathered_vectors(solved: GatheredValue[_GatheredSide], users: UserState) -> UserState:
    return _attach_vectors(solved.open().vectors, users)


def _solve_with_broadcast(
    step: HalfStep,
    fixed: GatheredValue[_GatheredSide] | None,
    previous: GatheredValue[_GatheredSide] | None,
    blocks: Iterator[AlsBlock],
) -> Iterator[IndexedRows | HalfStepSummary]:
    return step.run(fixed.open().vectors if fixed else None, previous.open().vectors if previous else None, blocks)


def _attach_local_vectors(
    build_user_state: Callable[[Any], UserState], blocks: Iterator[Any], results: Iterator[Any]
) -> Iterator[Any]:
    return map(partial(_attach_vectors, _concat_vectors(results)), map(build_user_state, blocks))


def _reindex_blocks(blocks: Iterator[AlsBlock]) -> Iterator[np.ndarray | AlsBlock]:
    buffered = list(blocks)
    required = IndexedRows(find_distinct_indices(block.ratings.indices for block in buffered), None)
    yield required.indices
    yield from (block._replace(ratings=required.reindex_columns(block.ratings)) for block in buffered)


def _request_vectors(partitioner: Partitioner, partition_count: int, values: Iterator[Any]) -> Iterator[Any]:
    return create_row_requests(next(values), partitioner, partition_count)


def _serve_requests(
    solved: Iterator[Any], requests: Iterator[tuple[int, np.ndarray]]
) -> Iterator[tuple[int, IndexedRows]]:
    return serve_row_requests(_select_vectors(solved), requests)


def _solve_with_shuffle(
    step: HalfStep, values: Iterator[Any], *vectors: Iterator[Any]
) -> Iterator[IndexedRows | HalfStepSummary]:
    next(values)
    fixed, previous, *_ = (*map(_concat_vectors, vectors), None, None)
    return step.run(fixed, previous, values)
