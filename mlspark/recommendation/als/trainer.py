"""Alternating least squares: solve the items with the users fixed, solve the users with the items fixed, and repeat.

Each half-step is one pass. A heavy item has so many ratings that its task would be a straggler. Each user block
therefore adds its part of that item's normal equations to the summary of the preceding pass.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from mlspark.engine.blocks import Blocks
from mlspark.errors import InputError
from mlspark.recommendation.als.factor_exchange import BroadcastExchange, FactorExchange, PackedRatings, ShuffleExchange
from mlspark.recommendation.als.tasks import (
    COARSE_TOLERANCE,
    FINE_TOLERANCE,
    AlsObjective,
    HalfStep,
    HalfStepSummary,
    build_item_block,
    build_user_block,
    drop_heavy_items,
)
from mlspark.recommendation.als.warm_start import InitialItems
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.rating_matrix import RatingMatrix, transpose_ratings
from mlspark.recommendation.data.user_state import UserState
from mlspark.recommendation.factorization.factors import ITEMS, USERS

# Below this rating count a pass's overhead exceeds its arithmetic, so every half-step uses `FINE_TOLERANCE`.
_MIN_COARSE_RATING_COUNT = 500_000
# An item is heavy if its rating count exceeds a quarter of a partition's, clipped to these bounds.
_HEAVY_THRESHOLD_BOUNDS = (4096, 500_000)
_MAX_HEAVY_EQUATION_BYTES = 32 << 20


class AlsConfig(NamedTuple):
    objective: AlsObjective
    iteration_count: int
    checkpoint_interval: int
    seed: int
    # In bytes. Larger factors are exchanged by a shuffle.
    broadcast_limit: int
    initial_items: InitialItems | None = None


class RatingLayout(NamedTuple):
    """All that the packed ratings of a matrix depend on. Fits with equal layouts can share them."""

    exchange_class: type[FactorExchange]
    heavy_items: tuple[int, ...]

    @classmethod
    def from_config(cls, matrix: RatingMatrix, config: AlsConfig) -> RatingLayout:
        vector_bytes = 4 * config.objective.padded_size * (matrix.stats.user_count + len(matrix.catalog.ids))
        exchange_class = BroadcastExchange if vector_bytes <= config.broadcast_limit else ShuffleExchange
        return cls(exchange_class, tuple(_select_heavy_items(matrix, config.objective).tolist()))

    def pack_ratings(self, matrix: RatingMatrix) -> AbstractContextManager[PackedRatings]:
        """Transpose and cache the ratings for the duration of a `with`."""
        stats, heavy_items = matrix.stats, np.array(self.heavy_items, np.int32)
        users = matrix.get_user_rows().map(partial(build_user_block, stats, heavy_items))
        light_ratings = matrix.get_user_rows().map(partial(drop_heavy_items, stats, heavy_items))
        items = transpose_ratings(light_ratings, stats, len(matrix.catalog.ids), users.partition_count)
        return self.exchange_class.pack_ratings(matrix, users, items.map(build_item_block))


@contextmanager
def train_als(
    matrix: RatingMatrix,
    config: AlsConfig,
    report_rmse: Callable[[float], None],
    packed: PackedRatings | None = None,
) -> Iterator[tuple[Blocks[UserState], Blocks[IndexedRows], list[float]]]:
    """Yield the users, the item vectors and each iteration's training RMSE. The blocks are valid inside the `with`.

    `packed` is the result of `pack_ratings` for the `RatingLayout` of `config`, if the caller holds one.
    """
    objective, layout = config.objective, RatingLayout.from_config(matrix, config)
    with (
        nullcontext(packed) if packed else layout.pack_ratings(matrix) as ratings,
        closing(layout.exchange_class(matrix, ratings)) as exchange,
        matrix.users.track_stage("alternate least squares"),
    ):
        step = HalfStep(objective, USERS, None, np.array(layout.heavy_items, np.int32), FINE_TOLERANCE, config.seed)
        summary = _initialize_users(exchange, matrix, config, step)
        errors = _run_iterations(exchange, config, step, summary, report_rmse)
        user_states = exchange.get_users().map(objective.trim_user_padding)
        yield user_states, exchange.get_items().map(objective.trim_item_padding), errors


def _initialize_users(
    exchange: FactorExchange, matrix: RatingMatrix, config: AlsConfig, step: HalfStep
) -> HalfStepSummary:
    """Draw the users at random, or solve them from `config.initial_items`."""
    if config.initial_items:
        item_step = step._replace(side=ITEMS)
        with config.initial_items.open_results(matrix, item_step) as results:
            summary = exchange.store_results(item_step, results)
        step = step._replace(fixed_summary=summary, tolerance=_get_inner_tolerance(config))
    return exchange.run(step, False)


def _get_inner_tolerance(config: AlsConfig) -> float:
    """Return the tolerance of every half-step but the last."""
    return FINE_TOLERANCE if config.objective.stats.rating_count < _MIN_COARSE_RATING_COUNT else COARSE_TOLERANCE


def _run_iterations(
    exchange: FactorExchange,
    config: AlsConfig,
    step: HalfStep,
    summary: HalfStepSummary,
    report_rmse: Callable[[float], None],
) -> list[float]:
    errors = []
    for iteration in range(1, config.iteration_count + 1):
        is_last = iteration == config.iteration_count
        for side in (ITEMS, USERS):
            tolerance = FINE_TOLERANCE if is_last and side == USERS else _get_inner_tolerance(config)
            step = step._replace(side=side, fixed_summary=summary, tolerance=tolerance)
            summary = exchange.run(step, iteration % config.checkpoint_interval == 0 and not is_last)
        errors.append(math.sqrt(summary.squared_error / summary.sample_count))
        report_rmse(errors[-1])
        if not (math.isfinite(errors[-1]) and np.isfinite(summary.gram).all()):
            raise InputError("The factors overflowed: scale the ratings or alpha down, or raise regParam.")
    return errors


def _select_heavy_items(matrix: RatingMatrix, objective: AlsObjective) -> np.ndarray:
    counts = matrix.catalog.counts
    threshold = np.clip(matrix.stats.rating_count / matrix.users.partition_count / 4, *_HEAVY_THRESHOLD_BOUNDS)
    max_count = max(1, _MAX_HEAVY_EQUATION_BYTES // (8 * objective.padded_size**2))
    heavy = np.flatnonzero(counts > threshold)
    return np.sort(heavy[np.argsort(-counts[heavy], kind="stable")[:max_count]]).astype(np.int32)
