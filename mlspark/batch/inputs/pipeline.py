"""The preprocessing pipeline of every job on a table or on `--text-col`, in training and in `predict` alike.

    read -> convert to the training types -> vectorize text -> validate -> scale -> the model

`Run` does the first two steps, by its `ReaderContract`. Categories, imputation and the scaling of a mixed table are
part of the model's own `Design`.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from mlspark import feature
from mlspark.base.params import Configured
from mlspark.batch.context import Run
from mlspark.batch.inputs.feature_columns import FeatureOptions, check_feature_flags, choose_columns
from mlspark.batch.inputs.text_options import TEXT_FLAGS, create_vectorizer
from mlspark.batch.job_model import SavedJob
from mlspark.engine import frames
from mlspark.errors import InputError
from mlspark.numeric.matrices import to_dense
from mlspark.preprocessing.input_contract import STAGE_NAMES
from mlspark.preprocessing.validation import RowValidator
from mlspark.preprocessing.vocabulary import Vocabulary

if TYPE_CHECKING:
    from mlspark.feature import ScalerModel
    from mlspark.text import TfidfModel, TfidfVectorizer

# Given rows that are vectorized but not scaled: the columns to validate, and the function that validates them.
type CreateValidator = Callable[[DataFrame], tuple[Sequence[str], RowValidator]]

_TERMS_COL, _SCALED_COL = "_terms", "_features"


@dataclass(frozen=True)
class Preparation:
    """The choice of features and, once fitted, the stages. At most one of `vectorizer` and `scaler` is set."""

    # The input's vector column or plain columns. With `text_col`, the vectorizer's output.
    features_col: str
    feature_cols: list[str] | None = None
    text_col: str | None = None
    vectorizer: TfidfModel | None = None
    scaler: ScalerModel | None = None

    @classmethod
    def select_features(
        cls,
        run: Run[FeatureOptions],
        frame: DataFrame,
        exclude: Sequence[str | None],
        any_type: bool = False,
        unique_text: bool = True,
    ) -> Preparation:
        """Return the unfitted pipeline for `frame`. The other arguments are those of `choose_columns`."""
        if run.options.text_col:
            return cls(_TERMS_COL, text_col=run.options.text_col)
        columns = choose_columns(run, frame, exclude, any_type, unique_text)
        return cls(columns.get("featuresCol", run.options.features_col), columns.get("featureCols"))

    @classmethod
    def restore(cls, saved: SavedJob[Any], text_col: str | None) -> Preparation:
        """Return the fitted pipeline of `saved`, which then reads its text from `text_col`."""
        vectorizer, scaler = saved.stages.get("vectorizer"), saved.stages.get("scaler")
        if text_col and not vectorizer:
            raise InputError("--text-col does not apply: this model was not trained on text.")
        source = scaler or saved.model
        feature_cols = source.getOrDefault("featureCols") if source.isDefined("featureCols") else None
        return cls(source.getOrDefault("featuresCol"), feature_cols, text_col, vectorizer, scaler)

    @property
    def stages(self) -> dict[str, Configured]:
        return {name: stage for name in STAGE_NAMES if (stage := getattr(self, name))}

    @property
    def estimator_columns(self) -> dict[str, Any]:
        """The estimator's `featuresCol` and `featureCols`."""
        if self.scaler:
            return {"featuresCol": _SCALED_COL, "featureCols": None}
        return {"featuresCol": self.features_col, "featureCols": self.feature_cols}

    def fit(
        self,
        options: FeatureOptions,
        rows: DataFrame,
        keep: Sequence[str],
        scale: str | None = None,
        previous: Preparation | None = None,
    ) -> tuple[Preparation, DataFrame]:
        """Fit the stages to the `rows` of positive weight, and return the pipeline with all `rows` vectorized.

        The result has at least the columns `keep`. `scale` is the method of a `Scaler` stage. The word lists of
        the pipeline `previous` are reused.
        """
        weight_col = options.weight_col
        if self.text_col:
            vectorizer = create_vectorizer(options, _TERMS_COL, previous.vectorizer if previous else None)
            model, vectors = _fit_vectorizer(vectorizer, rows, get_distinct_names(rows, keep), weight_col)
            return replace(self, vectorizer=model), vectors
        if scale in (None, "none") or (scale == "auto" and not self.feature_cols):
            return self, rows
        scaler = feature.Scaler(
            **self.estimator_columns, weightCol=weight_col, method=scale, outputCol=_SCALED_COL, handleInvalid="skip"
        ).fit(rows)
        if scale == "auto" and scaler.scaling.is_identity:
            return self, rows
        return replace(self, scaler=scaler.setParams(handleInvalid="error")), rows

    def vectorize(self, frame: DataFrame) -> DataFrame:
        return self.vectorizer.setParams(inputCol=self.text_col).transform(frame) if self.vectorizer else frame

    def validate_and_scale(
        self, run: Run, vectors: DataFrame, create_validator: CreateValidator, part: str = "input"
    ) -> DataFrame:
        """Count the vectorized rows of the input `part`, reject the invalid ones, and scale the others."""
        valid_rows = run.validate_rows(vectors, *create_validator(vectors), part)
        return self.scaler.transform(valid_rows) if self.scaler else valid_rows

    def prepare(self, run: Run, frame: DataFrame, create_validator: CreateValidator, part: str = "input") -> DataFrame:
        """Return the valid rows of the input `part` as the model reads them."""
        return self.validate_and_scale(run, self.vectorize(frame), create_validator, part)

    def unscale(self, points: np.ndarray) -> np.ndarray:
        return self.scaler.scaling.invert(points) if self.scaler else points

    def convert_points(self, previous: Preparation, feature_count: int | None, points: np.ndarray) -> np.ndarray:
        """Express `points` of the pipeline `previous` in this one's vocabulary, column order and scale."""
        points = previous.unscale(points)
        if self.vectorizer and previous.vectorizer:
            indices = Vocabulary(previous.vectorizer.terms).find_indices(self.vectorizer.terms)
            return np.where(indices >= 0, points[:, indices], 0)
        names, previous_names = ([name.lower() for name in side.feature_cols or []] for side in (self, previous))
        are_named = bool(names and previous_names)
        differ = feature_count != points.shape[1] or (are_named and set(names) != set(previous_names))
        if self.vectorizer or previous.vectorizer or differ:
            raise InputError(
                f"The earlier model was trained on {previous._describe_features(points.shape[1])}, "
                f"not on {self._describe_features(feature_count)}."
            )
        points = points[:, list(map(previous_names.index, names))] if are_named else points
        return to_dense(self.scaler.scaling.apply(points)) if self.scaler else points

    def _describe_features(self, feature_count: int | None) -> str:
        if self.vectorizer:
            return "text"
        return (
            f"the columns {', '.join(self.feature_cols)}" if self.feature_cols else f"vectors of {feature_count} values"
        )


def check_preparation(options: FeatureOptions) -> None:
    """For `Job.check`."""
    check_feature_flags(options)
    if options.text_col and options.scale not in (None, "none", "auto"):
        raise InputError("--scale does not apply to --text-col: TF-IDF is scaled already.")
    if not options.text_col and (unused_flags := sorted(options.explicit_flags & TEXT_FLAGS.keys())):
        raise InputError(f"{unused_flags[0]} applies only to text: name its column with --text-col.")


def read_rows(run: Run[FeatureOptions], identifiers: Sequence[str | None] = (), path: str | None = None) -> DataFrame:
    """Read `--input`, or the test set at `path`. With `--text-col`, a file of no known format has a document a line."""
    text_col = run.options.text_col
    arguments = [text_col, *identifiers], "text" if text_col else "csv"
    return run.read(path, *arguments) if path else run.read_input(*arguments)


def get_distinct_names(frame: DataFrame, names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(frames.get_field(frame, name).name for name in names))


def _fit_vectorizer(
    vectorizer: TfidfVectorizer, rows: DataFrame, keep: list[str], weight_col: str | None
) -> tuple[TfidfModel, DataFrame]:
    if weight_col:
        is_weighted = frames.get_column(weight_col).try_cast("double").between(sys.float_info.min, sys.float_info.max)
        if not rows.where(~F.coalesce(is_weighted, F.lit(False))).isEmpty():
            model = vectorizer.fit(rows.where(is_weighted))
            return model, frames.select_columns(model.transform(rows), [*keep, _TERMS_COL])
    return vectorizer.fitTransform(rows, keep)
