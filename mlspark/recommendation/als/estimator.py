"""The `ALS` estimator and its model."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from mlspark.base.params import Option
from mlspark.engine import progress
from mlspark.errors import InputError
from mlspark.numeric.simd import pad_column_count
from mlspark.recommendation.als.shrinkage_search import ShrinkageTrial, draw_validation_sample, search_shrinkage
from mlspark.recommendation.als.tasks import AlsObjective
from mlspark.recommendation.als.trainer import AlsConfig, RatingLayout, train_als
from mlspark.recommendation.als.warm_start import InitialItems
from mlspark.recommendation.data.distributed_table import DistributedTable
from mlspark.recommendation.data.rating_columns import get_id_type
from mlspark.recommendation.data.rating_matrix import RatingMatrix
from mlspark.recommendation.estimator import Recommender
from mlspark.recommendation.factorization.model import FactorModel
from mlspark.recommendation.factorization.tasks import FoldIn
from mlspark.recommendation.params import ALSModelParams

_STORAGE_LEVELS = (
    *("NONE", "OFF_HEAP", "DISK_ONLY", "DISK_ONLY_2", "DISK_ONLY_3"),
    *(f"MEMORY_{storage}{suffix}" for storage in ("ONLY", "AND_DISK") for suffix in ("", "_2", "_SER", "_SER_2")),
)
_CHECKPOINT_INTERVAL = 10
_IGNORED_DOC = "Accepted for compatibility with MLlib, and ignored."
# The maximum size of the fixed side's vectors in one task, unless broadcastLimit is larger.
_MAX_TASK_VECTOR_BYTES = 512 << 20
# A warm start is an update if the initial model has the items of this fraction of the ratings, and was fitted to at
# least this fraction of their count. An update needs few iterations.
_MIN_KNOWN_FRACTION, _UPDATE_ITERATION_COUNT = 0.75, 3
_PARAM_NAMES_BY_FIELD = {field: field for field in AlsObjective._fields[1:]} | {"reg_param": "regParam"}


class ALSModel(FactorModel, ALSModelParams):
    """A fitted `ALS`."""

    @property
    def trainingErrors(self) -> list[float]:
        """After each iteration, the RMSE of a sample of the training ratings (implicit: of their preferences)."""
        return list(self._fitted_state["errors"])

    @property
    def shrinkage(self) -> float:
        """The `shrinkage` of the fit: the value that was set, inherited from the initial model, or chosen."""
        return self._fitted_state["objective"]["shrinkage"]

    @property
    def shrinkageTrials(self) -> list[ShrinkageTrial]:
        """The (shrinkage, validation score) pairs that `autoShrinkage` tried. The score is NDCG@20 or RMSE."""
        return [ShrinkageTrial(*trial) for trial in self._fitted_state.get("shrinkage_trials", [])]

    def _prepare_fold_in(self) -> tuple[DistributedTable, FoldIn]:
        objective = AlsObjective(self._stats, **self._fitted_state["objective"])
        items = self._items.map_chunks(objective.pad_rows)
        gram = objective.compute_gram(cast(np.ndarray, items.empty_rows))
        if self._stats.implicit:
            gram = items.chunks.sum(objective.compute_chunk_gram)
        return items, partial(objective.fold_in_users, gram)


class ALS(Recommender[ALSModel], ALSModelParams):
    """Matrix factorization of explicit ratings or implicit feedback, with MLlib's objective and parameters.

    Fits `rank` factors in `maxIter` iterations, with the penalty `regParam`. `biases` and `shrinkage` extend MLlib's.

    Example: `ALS(rank=8, biases=True, excludeSeen=True).fit(ratings).recommend(10)`
    """

    rank = Option(int, "Number of factors.", 10, at_least=1, at_most=2048)
    maxIter = Option(
        int, f"Number of iterations. To update an initial model, {_UPDATE_ITERATION_COUNT} unless set.", 10, at_least=0
    )
    regParam = Option(float, "Penalty on a user's or item's squared factors, for each of its ratings.", 0.1, at_least=0)
    shrinkage = Option(
        float,
        "Additional penalty on squared factors, independent of the rating count. It regularizes rare users and items. "
        "For explicit ratings its unit is their standard deviation.",
        0.0,
        at_least=0,
    )
    autoShrinkage = Option(
        bool,
        "Choose shrinkage on held-out training ratings, unless there is an initial model or the ratings are too few.",
        False,
    )
    alpha = Option(float, "For implicit feedback: the confidence in a pair is 1 + alpha * strength.", 1.0, at_least=0)
    biases = Option(bool, "For explicit ratings: also learn a global mean, and a bias per user and item.", False)
    nonnegative = Option(bool, "Keep every factor at or above 0.", False)
    checkpointInterval = Option(
        int,
        "Above broadcastLimit: iterations between checkpoints. -1 means the default.",
        _CHECKPOINT_INTERVAL,
        at_least=-1,
    )
    numUserBlocks = Option(int, _IGNORED_DOC, 10, at_least=1)
    numItemBlocks = Option(int, _IGNORED_DOC, 10, at_least=1)
    intermediateStorageLevel = Option(str, _IGNORED_DOC, "MEMORY_AND_DISK", choices=_STORAGE_LEVELS[1:])
    finalStorageLevel = Option(str, _IGNORED_DOC, "MEMORY_AND_DISK", choices=_STORAGE_LEVELS)

    _initial_model: ALSModel | None = None
    # Under `fitMultiple`, the largest rank of any map. All fits then partition the ratings for that rank.
    _max_shared_rank = 0

    def setNumBlocks(self, value: int) -> ALS:
        return self.setParams(numUserBlocks=value, numItemBlocks=value)

    def setInitialModel(self, model: ALSModel | None) -> Self:
        """Warm-start from the factors of `model`, whose users and items may differ from those of the new ratings.

        `rank`, `regParam`, `shrinkage`, `alpha`, `biases` and `nonnegative` then default to the values of `model`.
        """
        if not isinstance(model, ALSModel | None):
            raise InputError(f"The initial model must be an ALSModel, not a {type(model).__name__}.")
        self._initial_model = model
        return self

    def checkInitialModel(self) -> None:
        """Raise `InputError` if the initial model's factors do not have the shape or meaning that this fit needs."""
        if not (model := self._initial_model):
            return
        expected = model._fitted_state["objective"] | {"implicitPrefs": model._stats.implicit}
        actual = self._resolve_objective_values() | {"implicitPrefs": self.getOrDefault(self.implicitPrefs)}
        for name in ("implicitPrefs", "rank", "biases", "nonnegative"):
            if actual[name] != expected[name]:
                raise InputError(
                    f"{name} is {actual[name]}, but is {expected[name]} in the initial model: "
                    "use the same value, or fit without an initial model."
                )

    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, ALSModel]]:
        """Return a thread-safe iterator of (index, model). The ratings are read, shuffled and packed once."""
        estimator = self.copy()
        estimator._max_shared_rank = max((self.copy(values).getOrDefault(self.rank) for values in paramMaps), default=0)
        return super(ALS, estimator).fitMultiple(dataset, paramMaps)

    def _fit(self, dataset: DataFrame) -> ALSModel:
        self.checkInitialModel()
        if model := self._initial_model:
            columns = self.inputColumns(dataset)
            _check_id_type(dataset, columns.user, model._user_type)
            _check_id_type(dataset, cast(str, columns.item), model._catalog.ids.type)
        return super()._fit(dataset)

    def _get_max_task_vector_count(self, spark: SparkSession) -> float:
        rank = max(self._resolve_objective_values()["rank"], self._max_shared_rank)
        return max(self._get_broadcast_limit(spark), _MAX_TASK_VECTOR_BYTES) / (4 * pad_column_count(rank))

    def _fit_matrix(self, matrix: RatingMatrix) -> ALSModel:
        objective, trials = self._choose_objective(matrix)
        config = self._build_config(matrix, objective)
        layout = RatingLayout.from_config(matrix, config)
        with (
            self._open_shared(("packed", id(matrix), layout), partial(layout.pack_ratings, matrix)) as packed,
            train_als(matrix, config, partial(progress.log_objective, "rmse"), packed) as (users, items, errors),
        ):
            return ALSModel._from_tables(
                matrix,
                users,
                items,
                keep_ratings=self.getOrDefault(self.excludeSeen),
                rank=objective.rank,
                biases=objective.biases,
                objective={name: value for name, value in objective._asdict().items() if name != "stats"},
                errors=errors,
                shrinkage_trials=trials,
            )

    def _resolve_objective_values(self) -> dict[str, Any]:
        """Return the fields of `AlsObjective` after `stats`."""
        inherited = self._initial_model._fitted_state["objective"] if self._initial_model else {}
        values = {
            field: inherited[field] if inherited and not self.isSet(name) else self.getOrDefault(name)
            for field, name in _PARAM_NAMES_BY_FIELD.items()
        }
        return values | {"biases": values["biases"] and not self.getOrDefault(self.implicitPrefs)}

    def _choose_objective(self, matrix: RatingMatrix) -> tuple[AlsObjective, list[ShrinkageTrial]]:
        objective, seed = AlsObjective(matrix.stats, **self._resolve_objective_values()), self.getOrDefault(self.seed)
        if self._initial_model or not self.getOrDefault(self.autoShrinkage):
            return objective, []
        with (
            matrix.users.track_stage("choose the shrinkage"),
            self._open_shared(
                ("sample", id(matrix), seed), lambda: nullcontext(draw_validation_sample(matrix, seed))
            ) as sample,
        ):
            shrinkage, trials = search_shrinkage(sample, objective, seed)
        return objective._replace(shrinkage=shrinkage), trials

    def _build_config(self, matrix: RatingMatrix, objective: AlsObjective) -> AlsConfig:
        get, model = self.getOrDefault, self._initial_model
        interval = get(self.checkpointInterval) if get(self.checkpointInterval) > 0 else _CHECKPOINT_INTERVAL
        broadcast_limit = self._get_broadcast_limit(matrix.users.spark)
        config = AlsConfig(objective, max(1, get(self.maxIter)), interval, get(self.seed), broadcast_limit)
        if not model:
            return config
        initial_items = InitialItems.from_ids(model._items.chunks, model._catalog.ids, matrix.catalog)
        if not (known_count := initial_items.count_known_ratings(matrix.catalog)):
            progress.report_warning("The initial model has none of the input's items, so its factors were not used.")
            return config
        is_update = min(known_count, model.numRatings) >= _MIN_KNOWN_FRACTION * matrix.catalog.counts.sum()
        if is_update and not self.isSet(self.maxIter):
            config = config._replace(iteration_count=_UPDATE_ITERATION_COUNT)
        return config._replace(initial_items=initial_items)

    def _get_state(self) -> dict[str, Any]:
        return {"initial": self._initial_model}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls().setInitialModel(state.get("initial"))


def _check_id_type(dataset: DataFrame, name: str, initial_type: pa.DataType) -> None:
    """Numeric types of any width are compatible. A string id such as 007 has no equal among them."""
    actual, expected = (
        "strings" if pa.types.is_string(id_type) else "integers"
        for id_type in (get_id_type(dataset, name), initial_type)
    )
    if actual != expected:
        raise InputError(
            f"The ids in {name!r} are {actual}, but are {expected} in the initial model: "
            "convert the column, or fit without an initial model."
        )
