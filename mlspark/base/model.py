"""The base of models that read their rows through a `Design`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.linalg import SparseVector, Vector, VectorUDT
from pyspark.sql import DataFrame, Row
from pyspark.sql.types import StructField

from mlspark.base.shared_params import TableParams
from mlspark.engine import frames
from mlspark.engine.batch_tasks import compute_selected_outputs
from mlspark.errors import InputError
from mlspark.numeric.matrices import Matrix
from mlspark.numeric.vector_columns import build_dense_vectors, build_sparse_vectors
from mlspark.preprocessing.design import Design
from mlspark.preprocessing.feature_columns import Features
from mlspark.preprocessing.input_columns import InputColumns, get_fields, get_type_category, resolve_input_columns
from mlspark.preprocessing.input_contract import convert_input
from mlspark.preprocessing.scaling import Scaling, pop_transform
from mlspark.preprocessing.type_conversions import convert_value


class DesignModel(TableParams, Model):
    _design: Design
    # The `get_type_category` of each feature column in training.
    _type_categories: list[str]

    @property
    def numFeatures(self) -> int:
        return self._design.feature_count

    @property
    def featureNames(self) -> list[str]:
        """The name of each feature: the numeric columns, then `column=value` for each indicator."""
        return self._get_current_design().get_feature_names()

    def _get_output_fields(self) -> list[StructField]:
        """Return the fields that `transform` can append. A field named "" is omitted."""
        raise NotImplementedError

    def _create_output_function(self) -> Callable[[Matrix], Sequence[pa.Array]]:
        """Return the task function that computes one array for each output field."""
        raise NotImplementedError

    def _transform(self, dataset: DataFrame) -> DataFrame:
        dataset, fields = self._drop_invalid_rows(dataset), self._get_output_fields()
        output_indices = [index for index, field in enumerate(fields) if field.name]
        return (
            self._append_outputs(dataset, [fields[index] for index in output_indices], output_indices)
            if output_indices
            else dataset
        )

    def _prepare_rows(self, dataset: DataFrame) -> DataFrame:
        """Convert and validate raw rows, for a method other than `transform`."""
        return self._drop_invalid_rows(convert_input(self, dataset))

    def _drop_invalid_rows(self, dataset: DataFrame) -> DataFrame:
        columns = self.resolve_columns(dataset)
        return self._skip_invalid_rows(dataset, columns.names, columns.validate_rows)

    def _append_outputs(self, dataset: DataFrame, fields: list[StructField], output_indices: list[int]) -> DataFrame:
        design = self._get_current_design()
        compute_outputs = partial(
            compute_selected_outputs, design.to_validated_matrix, self._create_output_function(), output_indices
        )
        return frames.with_columns(dataset, design.columns.names, compute_outputs, fields)

    def _compute_single_output(self, index: int, value: Any) -> Any:
        """Compute output field `index` for one row: a vector, a sequence of features, or a `Row` or dict."""
        outputs = self._create_output_function()(self._prepare_single_input(self._build_single_row(value)))
        result = outputs[index][0].as_py()
        return VectorUDT().deserialize(tuple(result.values())) if isinstance(result, dict) else result

    def _prepare_single_input(self, batch: pa.RecordBatch) -> Any:
        return self._get_current_design().to_validated_matrix(batch)

    def resolve_columns(self, frame: DataFrame) -> InputColumns:
        """Validate the types in `frame` of the columns that the model reads, and return those columns."""
        columns = self._get_current_design().columns
        feature_cols = None if columns.numeric_features.is_packed else columns.features
        for field, trained_type in zip(get_fields(frame, columns.features), self._type_categories, strict=True):
            actual_type, is_category = field.dataType.simpleString(), field.name in columns.categorical
            if get_type_category(actual_type) != trained_type and (
                not is_category or {get_type_category(actual_type), trained_type} - {"string", "number"}
            ):
                raise InputError(
                    f"The column {field.name!r} was a {trained_type} in training, and is {actual_type} here: cast it."
                )
        resolve_input_columns(
            frame,
            columns.features[0],
            feature_cols,
            categorical=columns.categorical,
            is_character_sequence=self._type_categories == ["string"],
        )
        return columns

    def get_input_types(self) -> dict[str, str]:
        columns = self._get_current_design().columns
        if columns.numeric_features.is_packed:
            return {columns.features[0]: "string"} if self._type_categories == ["string"] else {}
        # A format 1 model has only `_type_categories`, which omits whether a timestamp had a time zone.
        categorical_names = set(columns.categorical)
        logical_types = {
            name: "category" if category == "number" and name in categorical_names else category
            for name, category in zip(columns.features, self._type_categories, strict=True)
            if category != "timestamp"
        }
        return logical_types | super().get_input_types()

    def _build_single_row(self, value: Any) -> pa.RecordBatch:
        columns = self._get_current_design().columns
        if isinstance(value, Row | Mapping):
            values_by_name = value.asDict() if isinstance(value, Row) else value
            value = (
                values_by_name[columns.features[0]]
                if columns.numeric_features.is_packed
                else list(map(values_by_name.get, columns.features))
            )
        if isinstance(value, SparseVector) and columns.numeric_features.is_packed:
            vectors = build_sparse_vectors(np.array([0, len(value.values)]), value.indices, value.values, value.size)
            return pa.record_batch([vectors], columns.features)
        if isinstance(value, str) and columns.numeric_features.is_packed:
            return pa.record_batch([pa.array([value])], columns.features)
        elements = (
            value.toArray().tolist() if isinstance(value, Vector) else [value] if isinstance(value, str) else value
        )
        elements = list(elements)
        if columns.numeric_features.is_packed:
            return pa.record_batch([build_dense_vectors(np.array([elements], np.float64))], columns.features)
        if len(elements) != len(columns.features):
            raise InputError(f"The model takes {len(columns.features)} columns, and this row has {len(elements)}.")
        logical_types, arrays = self.get_input_types(), []
        for name, element in zip(columns.features, elements, strict=True):
            converted = convert_value(name, element, logical_types.get(name), self.input_contract.missing_markers)
            arrays.append(pa.nulls(1, pa.float64()) if converted is None else pa.array([converted]))
        return pa.record_batch(arrays, columns.features)

    def _get_current_design(self) -> Design:
        """Return the design with the column names of the current `featureCols` or `featuresCol`."""
        trained_columns = self._design.columns
        names = tuple(self._get_optional(self.featureCols) or [self._features_col])
        if len(names) != len(trained_columns.features):
            raise InputError(
                f"The model reads {len(trained_columns.features)} feature columns, but featureCols names {len(names)}."
            )
        current_names = dict(zip(trained_columns.features, names, strict=True))
        numeric_features = replace(
            trained_columns.numeric_features,
            columns=tuple(map(current_names.__getitem__, trained_columns.numeric_features.columns)),
        )
        return replace(self._design, columns=InputColumns(names, replace(numeric_features, weight_col=None)))

    def _get_fitted_state(self) -> dict[str, Any]:
        """Return the subclass's fitted state, keyed by its constructor's parameter names."""
        raise NotImplementedError

    def _get_state(self) -> dict[str, Any]:
        design, columns = self._design, self._design.columns
        description = {
            "features": columns.features,
            "kinds": self._type_categories,
            "number_columns": columns.numeric_features.columns,
            "packed": columns.numeric_features.is_packed,
            "allow_missing": columns.numeric_features.allow_missing,
            "numbers": design.numeric_feature_count,
            "levels": [levels.to_pylist() for levels in design.levels],
            "as_codes": design.uses_ordinal_codes,
        }
        scaling = design.scaling and np.array([design.scaling.offsets, design.scaling.spans])
        state = self._get_fitted_state() | (design.scaling.get_transform_state() if design.scaling else {})
        return {"design": description, "fills": design.fill_values, "scaling": scaling, **state}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        description, fill_values, scaling = (state.pop(name) for name in ("design", "fills", "scaling"))
        numeric_features = Features(
            tuple(description["number_columns"]),
            description["packed"],
            None,
            description["numbers"],
            description["allow_missing"],
        )
        transform = None if scaling is None else pop_transform(state)
        model = cls(**state)
        model._type_categories = description["kinds"]
        model._design = Design(
            InputColumns(tuple(description["features"]), numeric_features),
            description["numbers"],
            tuple(pa.array(levels, pa.string()) for levels in description["levels"]),
            description["as_codes"],
            fill_values,
            None if scaling is None else Scaling(scaling[0], scaling[1], transform),
        )
        return model
