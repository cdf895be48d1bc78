"""The parameters that recommenders share with their models."""

from pyspark.sql import DataFrame, SparkSession

from mlspark.base.params import Configured, Option
from mlspark.base.shared_params import HasHandleInvalid, HasPredictionCol
from mlspark.engine import frames
from mlspark.engine.spark import runtime
from mlspark.errors import InputError
from mlspark.recommendation.data.csr_builder import REPEAT_RULES
from mlspark.recommendation.data.events import EventTypes
from mlspark.recommendation.data.rating_columns import RatingColumns

_SINGLE_NODE_LIMIT_MB, _CLUSTER_LIMIT_MB = 1024, 256


class RecommenderParams(HasHandleInvalid, HasPredictionCol, Configured):
    userCol = Option(str, "Column of user ids: strings or integers.", "user")
    itemCol = Option(str, "Column of item ids: strings or integers.", "item")
    ratingCol = Option(
        str, "Column of ratings. For implicit feedback it may be missing, and each row is then one event.", "rating"
    )
    timeCol = Option(str, "Column of rating timestamps.")
    eventCol = Option(str, "For implicit feedback: column of event types, such as view and buy.")
    eventWeights = Option(
        list[str], "Weight of each event type, as in view=1,cart=3,buy=5. A row of any other type is invalid."
    )
    halfLife = Option(float, "For implicit feedback: days in which an event loses half its weight.", above=0)
    excludeEvents = Option(list[str], "Leave out of a user's list only the items with one of these event types.")
    historyWeight = Option(
        float,
        "For implicit feedback, where a list may repeat the user's items: priority of the best of those, relative to "
        "the model's best item. 0 ranks by the model alone.",
        0.0,
        at_least=0,
    )
    repeats = Option(
        str,
        "How rows of one user and item are merged. auto: the sum for implicit feedback; else the last by timeCol, "
        "or without it the mean.",
        "auto",
        choices=("auto", *REPEAT_RULES),
    )
    coldStartStrategy = Option(
        str,
        "What transform does with an unknown user or item: predict NaN, drop the row, or predict the baseline.",
        "nan",
        choices=("nan", "drop", "baseline"),
    )
    excludeSeen = Option(bool, "Keep each user's ratings in the model, and leave those items out of their lists.", True)
    broadcastLimit = Option(
        float,
        "Maximum megabytes of factors or neighbors that are broadcast. Above it, a shuffle sends each task only the "
        f"rows it needs. Without it: {_SINGLE_NODE_LIMIT_MB} on one machine and {_CLUSTER_LIMIT_MB} on a cluster.",
        at_least=0,
        at_most=2000,
    )

    def _get_broadcast_limit(self, spark: SparkSession) -> int:
        megabytes = self._get_optional(self.broadcastLimit)
        if megabytes is None:
            megabytes = _SINGLE_NODE_LIMIT_MB if runtime.is_single_node(spark) else _CLUSTER_LIMIT_MB
        return int(megabytes * 2**20)

    def _get_pair_columns(self) -> RatingColumns:
        return RatingColumns(self.getOrDefault(self.userCol), self.getOrDefault(self.itemCol))

    def _resolve_rating_columns(
        self, frame: DataFrame, implicit: bool, rating_is_optional: bool, time_is_optional: bool = False
    ) -> RatingColumns:
        columns = self._get_pair_columns().validate_schema(frame)
        rating = self.getOrDefault(self.ratingCol) or None
        if rating and implicit and rating_is_optional and not frames.has_column(frame, rating):
            rating = None
        if rating:
            try:
                frames.get_field(frame, rating)
            except InputError as error:
                hint = "" if implicit else " Name it with ratingCol; if each row is one event, set implicitPrefs."
                raise InputError(f"{error}{hint}") from None
        event_types, decays = self._resolve_event_types(implicit), self.isDefined(self.halfLife)
        time = self._get_optional(self.timeCol)
        if decays and not (implicit and time):
            raise InputError("halfLife needs timeCol and implicitPrefs.")
        reads_order, reads_age = self._resolve_repeat_rule(implicit) == "last", decays or self._keeps_history(implicit)
        is_absent = time and time_is_optional and not frames.has_column(frame, time)
        return columns._replace(
            rating=rating,
            time=time if (reads_order or reads_age) and not is_absent else None,
            event=self._get_optional(self.eventCol),
            event_types=event_types,
            reads_order=reads_order,
            reads_age=reads_age,
            requires_calendar_time=decays,
        ).validate_schema(frame)

    def _resolve_event_types(self, implicit: bool) -> EventTypes | None:
        column, weights, excluded = map(self._get_param_value, ("eventCol", "eventWeights", "excludeEvents"))
        if not (column or weights or excluded):
            return None
        if not (column and weights):
            raise InputError("Event types need both eventCol and eventWeights, such as view=1,cart=3,buy=5.")
        if not implicit:
            raise InputError("eventCol needs implicitPrefs.")
        return EventTypes.parse(weights, excluded or ())

    def _keeps_history(self, implicit: bool) -> bool:
        """Return whether each user's events are also summed by recency."""
        return implicit and bool(self._get_optional(self.timeCol) and self.getOrDefault(self.historyWeight))

    def _resolve_repeat_rule(self, implicit: bool) -> str:
        repeat_rule, time = self.getOrDefault(self.repeats), self._get_optional(self.timeCol)
        if repeat_rule == "last" and not time:
            raise InputError("repeats='last' needs timeCol, since a table's rows have no order.")
        return repeat_rule if repeat_rule != "auto" else "sum" if implicit else "last" if time else "mean"


class ALSModelParams(RecommenderParams):
    blockSize = Option(int, "Accepted for compatibility with MLlib, and ignored.", 4096, at_least=1)
    excludeSeen = Option(bool, RecommenderParams.excludeSeen.doc, False)
