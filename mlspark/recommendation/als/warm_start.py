"""The item vectors of an earlier model, mapped to the catalog of a new fit. They never reach the driver.

The earlier users are not read: a user's vector is a function of the item vectors and of that user's ratings.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.engine.blocks import Blocks
from mlspark.engine.worker import get_partition_index
from mlspark.numeric.row_selection import take_rows
from mlspark.preprocessing.ids import build_id_vocabulary
from mlspark.recommendation.als.tasks import HalfStep, HalfStepSummary
from mlspark.recommendation.data.csr import create_empty_csr
from mlspark.recommendation.data.csr_builder import partition_rows
from mlspark.recommendation.data.distributed_table import partition_by_modulo
from mlspark.recommendation.data.indexed_rows import IndexedRows, split_rows
from mlspark.recommendation.data.rating_matrix import RatingMatrix
from mlspark.recommendation.data.rating_stats import ItemCatalog
from mlspark.recommendation.factorization.factors import ITEMS

# Zero is a fixed point of ALS. Noise of this size, relative to a random initialization, lets it leave zero for a new
# item whose users are all new, and for a factor that the earlier fit shrank to zero.
_NOISE_SCALE = 1e-3


class InitialItems(NamedTuple):
    # By the earlier model's item indices.
    chunks: Blocks[IndexedRows]
    # Each earlier item's index in the new catalog, or -1 if it has no ratings now.
    new_indices: np.ndarray

    @classmethod
    def from_ids(cls, chunks: Blocks[IndexedRows], ids: pa.Array, catalog: ItemCatalog) -> InitialItems:
        return cls(chunks, build_id_vocabulary(catalog.ids).find_indices(ids))

    def count_known_ratings(self, catalog: ItemCatalog) -> int:
        """Return the number of ratings in `catalog` whose item has an initial vector."""
        return int(catalog.counts[self.new_indices[self.new_indices >= 0]].sum())

    @contextmanager
    def open_results(self, matrix: RatingMatrix, step: HalfStep) -> Iterator[Blocks[Any]]:
        """Yield the vectors of all items of `matrix` and their summaries, partitioned as an item half-step's are."""
        partition_count = matrix.users.partition_count
        pairs = self.chunks.flat_map(partial(_partition_by_new_index, self.new_indices, partition_count))
        with pairs.exchange(partition_count) as chunks:
            yield chunks.map_partitions(partial(_initialize_items, step, len(matrix.catalog.ids), partition_count))


def _partition_by_new_index(
    new_indices: np.ndarray, partition_count: int, chunk: IndexedRows
) -> Iterator[tuple[int, IndexedRows]]:
    reindexed = IndexedRows(new_indices[chunk.indices], chunk.rows)
    retained = take_rows(reindexed, np.flatnonzero(reindexed.indices >= 0))
    return partition_rows(retained, partition_by_modulo(partition_count, retained.indices), partition_count)


def _initialize_items(
    step: HalfStep, item_count: int, partition_count: int, chunks: Iterator[IndexedRows]
) -> Iterator[IndexedRows | HalfStepSummary]:
    objective, rank = step.objective, step.objective.rank
    indices = np.arange(get_partition_index(), item_count, partition_count, dtype=np.int32)
    vectors = objective.create_zero_vectors(ITEMS, len(indices))
    for chunk in chunks:
        vectors[chunk.indices // partition_count, : objective.vector_size] = chunk.rows
    vectors[:, :rank] += _NOISE_SCALE * objective.initialize_users(indices, step.seed)[:, :rank]
    yield from split_rows(IndexedRows(indices, vectors))
    yield step.summarize_vectors(vectors, create_empty_csr(0, 0), (0.0, 0))
