"""The classes of a classifier, and their weights."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from mlspark.engine import frames
from mlspark.errors import InputError
from mlspark.numeric.arrow import to_float64
from mlspark.preprocessing.data_splits import MAX_CLASS_COUNT
from mlspark.preprocessing.input_columns import InputColumns, get_ml_attributes, get_nominal_values
from mlspark.preprocessing.vocabulary import ValueCounts, Vocabulary

# MLlib treats labels below this as class indices, and larger ones only with an indexer's metadata.
_MAX_UNINDEXED_CLASS_COUNT = 100


class Classes(NamedTuple):
    # Sorted, in the type that predictions have.
    values: pa.Array
    # The total weight of each class in the training rows.
    weights: np.ndarray
    # The class names from an indexer's metadata, or empty.
    names: list[str]


def build_classes(frame: DataFrame, columns: InputColumns, counts: ValueCounts, keep_type: bool) -> Classes:
    """Return the distinct labels or, if they are MLlib's class indices, the doubles from 0 to the maximum."""
    assert columns.label is not None
    label_counts = counts.sort_by_value()
    label_type = label_counts.values.type
    if not keep_type and not pa.types.is_string(label_type) and not pa.types.is_boolean(label_type):
        names = get_nominal_values(get_ml_attributes(frames.get_field(frame, columns.label)).get(0, {}))
        indices = to_float64(label_counts.values)
        if indices[0] >= 0 and indices[-1] < (len(names) or _MAX_UNINDEXED_CLASS_COUNT) and not (indices % 1).any():
            weights = np.bincount(indices.astype(np.int64), label_counts.counts, len(names))
            return Classes(pa.array(np.arange(len(weights), dtype=np.float64)), weights, names)
    return Classes(label_counts.values, label_counts.counts, [])


def require_class_limit(label_counts: ValueCounts) -> ValueCounts:
    """Return `label_counts`, or raise `InputError` if it exceeds the maximum class count."""
    if len(label_counts) > MAX_CLASS_COUNT:
        raise InputError(f"The label has more than {MAX_CLASS_COUNT:,} distinct values, the maximum class count.")
    return label_counts


def compute_class_weights(classes: Classes, specification: str | None) -> np.ndarray | None:
    """Parse `balanced` or `label=weight,label=weight` into a weight multiplier for each class."""
    if not specification:
        return None
    factors, is_present = np.ones(len(classes.values)), classes.weights > 0
    if specification.strip().lower() == "balanced":
        return np.divide(classes.weights.sum() / is_present.sum(), classes.weights, out=factors, where=is_present)
    for entry in filter(str.strip, specification.replace("，", ",").split(",")):
        label, separator, weight_text = (part.strip() for part in entry.rpartition("="))
        try:
            factor = float(weight_text) if separator else math.nan
        except ValueError:
            factor = math.nan
        if not 0 < factor < math.inf:
            raise InputError(f"classWeight must be balanced, or positive weights as in yes=5,no=1, not {entry!r}.")
        factors[find_class_index(label, classes, "classWeight")] = factor
    return factors


def find_rarer_index(classes: Classes) -> int:
    """Return the index of the one of two classes that has less weight, or 1 if they tie."""
    return int(classes.weights[1] <= classes.weights[0])


def find_class_index(label: str, classes: Classes, param_name: str) -> int:
    """Return the index of the class that the text `label`, from the parameter `param_name`, denotes."""
    if label in classes.names:
        return classes.names.index(label)
    try:
        index = int(Vocabulary(classes.values).find_indices(pa.array([label]))[0])
    except InputError:
        index = -1
    if index < 0:
        class_names = ", ".join(map(repr, (classes.names or classes.values.to_pylist())[:20]))
        raise InputError(f"{param_name} names {label!r}, which is no class. The classes are: {class_names}.")
    return index
