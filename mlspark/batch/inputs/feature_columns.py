"""Which columns a job takes as features."""

import re
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as sql

from mlspark.batch.context import Run
from mlspark.batch.inputs.text_options import TextOptions
from mlspark.batch.options import JobOptions
from mlspark.engine import frames
from mlspark.engine.spark.file_listing import get_partition_columns
from mlspark.errors import InputError, format_list
from mlspark.preprocessing.feature_columns import NUMERIC_TYPES, is_packed_type

FEATURE_SOURCE_FLAGS = ("--features-col", "--feature-cols", "--text-col")
_OTHER_TYPES = (sql.StringType, sql.DateType, sql.TimestampType, sql.TimestampNTZType)
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid)$|^(id[\W_]|(user|item|order|row)id$|index$|__index_level_|unnamed: ?0(\.\d+)?$))"
    r"|[a-z0-9](Id|ID)$|[一-鿿](?i:id)$|(编号|序号|单号|学号|工号|账号|卡号|手机号|证号)$"
)
_MAX_LISTED_NAMES = 30
_MIN_UNIQUE_TEXT_COUNT = 20


class FeatureOptions(TextOptions):
    """The options of a job on a table or on `--text-col`. Not every estimator has each of these parameters."""

    features_col: str = "features"
    feature_cols: list[str] | None = None
    label_col: str | None = None
    weight_col: str | None = None
    scale: str | None = None
    distance_measure: str | None = None


def check_feature_flags(options: JobOptions) -> None:
    """For `Job.check`."""
    explicit_flags = [flag for flag in FEATURE_SOURCE_FLAGS if flag in options.explicit_flags]
    if len(explicit_flags) > 1:
        raise InputError(f"{' and '.join(explicit_flags)} both name the features: give one of them.")


def choose_columns(
    run: Run[FeatureOptions],
    frame: DataFrame,
    exclude: Sequence[str | None] = (),
    any_type: bool = False,
    unique_text: bool = True,
) -> dict[str, Any]:
    """Return the estimator's `featuresCol` or `featureCols`. The model then keeps them.

    Without a flag, the choice is the column `features`, or else the plain columns other than `exclude` (the label, the
    weight), partition columns and ids. `any_type` admits strings, dates and timestamps beside numbers and booleans.
    Without `unique_text`, a column of text with a new value in most rows counts as an id.
    """
    options = run.options
    excluded_names = {name.lower() for name in exclude if name}
    if options.feature_cols:
        if leaked := [name for name in options.feature_cols if name.lower() in excluded_names]:
            raise InputError(f"--feature-cols names {leaked[0]!r}, which is the label or the weight: leave it out.")
        return {"featureCols": [frames.get_field(frame, name).name for name in options.feature_cols]}
    packed = [field.name for field in frame.schema if is_packed_type(field.dataType)]
    if "--features-col" in options.explicit_flags or options.features_col.lower() in map(str.lower, packed):
        return {"featuresCol": frames.get_field(frame, options.features_col).name}

    partitions = {
        name.lower() for name in [*get_partition_columns(frame), *([options.date_col] if options.date else [])]
    }
    accepted_types = NUMERIC_TYPES + _OTHER_TYPES if any_type else NUMERIC_TYPES
    chosen, omitted = [], []
    unique = set() if unique_text else _find_unique_text_columns(frame, excluded_names)
    for field in frame.schema:
        if field.name.lower() in excluded_names or field.name.lower() == (options.id_col or "").lower():
            continue
        if field.name.lower() in partitions:
            omitted.append(f"{field.name} (partition)")
        elif _ID_NAME.search(field.name):
            omitted.append(f"{field.name} (id)")
        elif field.name == "_c0" and "_c1" not in frame.columns:
            # The sole column with no header is the row index that pandas and R write by default.
            omitted.append(f"{field.name} (index)")
        elif field.name in unique:
            omitted.append(f"{field.name} (a new value in most rows)")
        elif field.name.lower() == "label" and "--label-col" not in options.flags:
            omitted.append(f"{field.name} (label)")
        elif not isinstance(field.dataType, accepted_types):
            omitted.append(f"{field.name} ({field.dataType.simpleString()})")
        else:
            chosen.append(field.name)
    if not chosen and len(packed) == 1:
        run.notes.append(f"Features: {packed[0]}.")
        return {"featuresCol": packed[0]}
    if not chosen:
        flags = [flag for flag in FEATURE_SOURCE_FLAGS if flag in options.flags]
        raise InputError(
            f"No column can serve as a feature: name them with {' or '.join(flags)}. "
            f"The columns are: {format_list(omitted or frame.columns, _MAX_LISTED_NAMES)}."
        )
    run.notes.append(
        f"Features: {format_list(chosen, _MAX_LISTED_NAMES)}."
        + (f" Left out: {format_list(omitted, _MAX_LISTED_NAMES)}." if omitted else "")
    )
    return {"featureCols": chosen}


def _find_unique_text_columns(frame: DataFrame, excluded_names: set[str]) -> set[str]:
    names = [name for name, sql_type in frame.dtypes if sql_type == "string" and name.lower() not in excluded_names]
    if not names:
        return set()
    rows, *counts = frame.select(
        F.count("*"), *(F.approx_count_distinct(frames.get_column(name)) for name in names)
    ).collect()[0]
    return {name for name, count in zip(names, counts, strict=True) if count > max(rows / 2, _MIN_UNIQUE_TEXT_COUNT)}
