"""The `ItemCF` and `UserCF` estimators and their models: collaborative filtering by nearest neighbors."""

from functools import partial

from mlspark.base.params import Option
from mlspark.distance.top_k import TopK
from mlspark.engine.blocks import Blocks
from mlspark.errors import InputError
from mlspark.recommendation.data.distributed_table import DistributedTable
from mlspark.recommendation.data.factor_tables import VectorSchema
from mlspark.recommendation.data.indexed_rows import IndexedRows, split_for_top_k
from mlspark.recommendation.data.rating_matrix import RatingMatrix
from mlspark.recommendation.data.user_state import UserState
from mlspark.recommendation.estimator import Recommender
from mlspark.recommendation.knn import tasks
from mlspark.recommendation.knn.asymmetric import ASYMMETRIC, Exponents, shift_exponent
from mlspark.recommendation.knn.similarity import SIMILARITIES, SimilarityMeasure, TargetIndex
from mlspark.recommendation.knn.tasks import NeighborSearch
from mlspark.recommendation.knn.trainer import (
    NeighborConfig,
    build_item_table,
    choose_exponents,
    compute_item_norms,
    train_item_cf,
    train_user_cf,
)
from mlspark.recommendation.model import RecommenderModel
from mlspark.recommendation.serving.pair_prediction import (
    PairScorer,
    get_item_indices,
    get_vector_columns,
    keep_user_state,
)
from mlspark.recommendation.serving.top_n import RankingOptions, TopNLists
from mlspark.recommendation.serving.user_batches import UserBatch


class ItemCFModel(RecommenderModel):
    """A fitted `ItemCF`: each item's neighbors, and each user's ratings."""

    @property
    def exponents(self) -> Exponents | None:
        """The asymmetric similarity's exponents for `similar_items` and for `lists`. None for other similarities."""
        return Exponents(*self._fitted_state["exponents"]) if "exponents" in self._fitted_state else None

    @property
    def _list_neighbors(self) -> DistributedTable:
        """The stored neighbors, with the similarities that score a user's list."""
        if "squared_norms" not in self._fitted_state:
            return self._items
        stored_exponent, list_exponent = self._fitted_state["exponents"]
        shift = partial(shift_exponent, list_exponent - stored_exponent, self._fitted_state["squared_norms"])
        return self._items.map_chunks(shift)

    def _get_vector_schemas(self) -> tuple[VectorSchema, VectorSchema]:
        return VectorSchema(0, False), VectorSchema(self.numItems, False)

    def _create_scorer(self) -> tuple[DistributedTable, PairScorer]:
        if self._stats.implicit:
            prepare = partial(tasks.attach_vectors, partial(tasks.compute_preference_rows, self._stats))
            return self._list_neighbors, PairScorer(prepare, get_vector_columns, tasks.score_implicit_pairs)
        prepare = partial(tasks.attach_vectors, partial(tasks.compute_residual_rows, self._baseline))
        score = partial(tasks.score_by_similar_items, self._stats, self._baseline)
        return self._items, PairScorer(prepare, get_item_indices, score)

    def _find_top_items(
        self, user_batches: Blocks[UserBatch], options: RankingOptions
    ) -> Blocks[tuple[UserBatch, TopK]]:
        fetched = self._list_neighbors.fetch_rows(
            user_batches.map(partial(tasks.attach_preference_weights, self._stats)), tasks.get_batch_vector_columns
        )
        return fetched.map(partial(tasks.find_top_products, options))

    def _explain_lists(self, lists: Blocks[TopNLists]) -> Blocks[TopNLists]:
        return self._list_neighbors.fetch_rows(lists, tasks.get_list_vector_columns).map(tasks.attach_contributors)

    def _fold_in(self, user_batches: Blocks[UserBatch]) -> Blocks[UserBatch]:
        return user_batches

    def _find_similar_items(self, options: RankingOptions) -> Blocks[tuple[IndexedRows, TopK]]:
        options = options._replace(k=min(options.k, self._fitted_state["neighbors"]))
        return self._items.chunks.map(partial(tasks.rank_stored_neighbors, options))


class UserCFModel(RecommenderModel):
    """A fitted `UserCF`: each user's neighbors and ratings."""

    def _get_vector_schemas(self) -> tuple[VectorSchema, VectorSchema]:
        return VectorSchema(self.numUsers, False), VectorSchema(0, False)

    def _create_scorer(self) -> tuple[DistributedTable, PairScorer]:
        if self._stats.implicit:
            return self._preference_table, PairScorer(keep_user_state, get_vector_columns, tasks.score_implicit_pairs)
        score = partial(tasks.score_by_similar_users, self._stats, self._baseline)
        residuals = self._project_users(partial(tasks.compute_residual_rows, self._baseline))
        return residuals, PairScorer(keep_user_state, get_vector_columns, score)

    def _find_top_items(
        self, user_batches: Blocks[UserBatch], options: RankingOptions
    ) -> Blocks[tuple[UserBatch, TopK]]:
        fetched = self._preference_table.fetch_rows(user_batches, tasks.get_batch_vector_columns)
        return fetched.map(partial(tasks.find_top_products, options))

    def _fold_in(self, user_batches: Blocks[UserBatch]) -> Blocks[UserBatch]:
        search = NeighborSearch(self._measure, self._fitted_state["neighbors"], self.numUsers)
        ratings = self._project_users(UserState.get_rating_rows)
        users = ratings.map_chunks(partial(tasks.compute_similarity_input, self._stats))
        results = users.search(user_batches, TargetIndex.from_rows, partial(search.search_batch, self._stats))
        return results.map(search.attach_to_batch)

    def _find_similar_items(self, options: RankingOptions) -> Blocks[tuple[IndexedRows, TopK]]:
        users = self._project_users(UserState.get_rating_rows)
        search = NeighborSearch(self._measure, options.k, self.numItems)
        items = build_item_table(users.chunks, self._stats, self.numItems, users.broadcast_limit)
        queries = items.chunks.flat_map(partial(split_for_top_k, options.k))
        return items.search(queries, partial(tasks.index_allowed_targets, options.allowed), search.search_rows)

    @property
    def _measure(self) -> SimilarityMeasure:
        return SimilarityMeasure.from_name(
            self._fitted_state["similarity"], self._stats.implicit, self._fitted_state["shrinkage"]
        )

    @property
    def _preference_table(self) -> DistributedTable:
        return self._project_users(partial(tasks.compute_preference_rows, self._stats))


class NeighborRecommender[M: RecommenderModel](Recommender[M]):
    similarity = Option(str, "How two items, or two users, are compared.", "cosine", choices=SIMILARITIES)
    neighbors = Option(int, "Number of neighbors kept for each user.", 50, at_least=1, at_most=10_000)
    shrinkage = Option(float, "A similarity over n shared ratings is multiplied by n / (n + this).", 5.0, at_least=0)

    def _build_config(self, matrix: RatingMatrix, row_count: int) -> NeighborConfig:
        get, broadcast_limit = self.getOrDefault, self._get_broadcast_limit(matrix.users.spark)
        k = min(get(self.neighbors), row_count)
        return NeighborConfig(get(self.similarity), get(self.shrinkage), k, broadcast_limit)


class ItemCF(NeighborRecommender[ItemCFModel]):
    """Recommends the items most similar to a user's items. Stores `neighbors` per item, by `similarity`.

    Example: `ItemCF(similarity="jaccard", implicitPrefs=True).fit(purchases).similarItems(10)`
    """

    similarity = Option(
        str,
        "How two items, or two users, are compared. asymmetric compares items by implicit feedback.",
        "cosine",
        choices=(*SIMILARITIES, ASYMMETRIC),
    )
    exponent = Option(
        float,
        "For the asymmetric similarity: 0.5 is the cosine, and 1 the conditional probability. Without it: chosen on "
        "held-out training rows.",
        at_least=0.5,
        at_most=1,
    )
    activityDamping = Option(
        float,
        "For the asymmetric similarity: a user with n items has the weight 1 / n^this.",
        0.5,
        at_least=0,
        at_most=1,
    )
    neighbors = Option(int, "Number of neighbors kept for each item.", 200, at_least=1, at_most=10_000)

    def _fit_matrix(self, matrix: RatingMatrix) -> ItemCFModel:
        config = self._build_config(matrix, len(matrix.catalog.ids))
        state = config.to_state()
        if config.similarity == ASYMMETRIC:
            if not matrix.stats.implicit:
                raise InputError("similarity='asymmetric' needs implicit feedback: set implicitPrefs.")
            config = config._replace(activity_damping=self.getOrDefault(self.activityDamping))
            if exponent := self._get_optional(self.exponent):
                exponents = Exponents(exponent, exponent)
            else:
                exponents = choose_exponents(matrix, config, self.getOrDefault(self.seed), self.isDefined(self.timeCol))
            config, state["exponents"] = config._replace(exponent=exponents.similar_items), list(exponents)
            if exponents.lists != exponents.similar_items:
                state["squared_norms"] = compute_item_norms(matrix, config)
        elif self.isSet(self.exponent):
            raise InputError(f"exponent needs similarity='asymmetric', not {config.similarity!r}.")
        with train_item_cf(matrix, config) as items:
            return ItemCFModel._from_tables(matrix, matrix.get_user_states(), items, **state)


class UserCF(NeighborRecommender[UserCFModel]):
    """Recommends the items of the most similar users. Stores `neighbors` per user, by `similarity`.

    Example: `UserCF(similarity="pearson", neighbors=30).fit(ratings).recommend(10)`
    """

    def _fit_matrix(self, matrix: RatingMatrix) -> UserCFModel:
        config = self._build_config(matrix, matrix.stats.user_count)
        with train_user_cf(matrix, config) as users:
            return UserCFModel._from_tables(matrix, users, None, **config.to_state())
