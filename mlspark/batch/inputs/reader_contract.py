"""How a job reads new rows for a trained model: with training's reader options, into training's column types."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, StringType

from mlspark.batch.inputs.text_options import TextOptions
from mlspark.batch.job_model import SavedJob
from mlspark.batch.options import JobOptions, to_option_name
from mlspark.engine import frames
from mlspark.errors import InputError
from mlspark.preprocessing import type_conversions
from mlspark.sources.source import MALFORMED, IndexRange, Source

# These give values their meaning, so they hold for every file that a model reads.
_VALUE_FLAGS = ("--missing", "--decimal", "--date-order")
# These describe one file. They apply to another only if it cannot be read without them.
_FILE_FLAGS = ("--format", "--encoding", "--sep", "--columns")


@dataclass(frozen=True)
class ReaderContract:
    """The default contract changes nothing."""

    # The logical type of each feature column.
    feature_types: Mapping[str, str] = field(default_factory=dict)
    # "string" or "integer", for columns of ids and labels.
    key_types: Mapping[str, str] = field(default_factory=dict)
    # Further columns that training read as text.
    text_columns: Sequence[str] = ()
    # The values in training of those `_FILE_FLAGS` that this run does not set, by attribute.
    file_options: Mapping[str, Any] = field(default_factory=dict)
    # Whether `--decimal` was given for training's input only, and not for this one.
    inherits_decimal: bool = False
    # The feature indices of the training input, if that was libsvm text.
    libsvm_range: IndexRange | None = None

    def read(
        self, options: JobOptions, create_source: Callable[[JobOptions], Source], read: Callable[[Source], DataFrame]
    ) -> DataFrame:
        """Read an input, with its keys in their training types. `create_source` describes it under some options."""
        source = create_source(options)
        layout_options = {name: value for name, value in self.file_options.items() if name != "encoding"}
        if layout_options:
            # A file of no known format would give a column of lines or baskets whatever it holds.
            with_header = source._replace(text_format="csv")
            is_self_describing = self._gives_expected_columns(with_header, read)
            source = with_header if is_self_describing else create_source(options.replace_values(layout_options))
        source = source._replace(
            known_text_columns=(*source.known_text_columns, *self.text_columns, *self._find_columns("string")),
            identifiers=(*source.identifiers, *self._find_columns("category")),
            libsvm_range=self.libsvm_range,
        )
        try:
            frame = read(source)
        except InputError as error:
            if "encoding" not in self.file_options or "--encoding" not in str(error):
                raise
            source = source._replace(encoding=self.file_options["encoding"])
            frame = read(source)
        if self.inherits_decimal:
            self._check_decimal_mark(frame, source, read)
        # The reader takes 20270103 for a date if the column's name suggests one.
        numeric_fields = type_conversions.find_fields(frame, self._find_columns("number"))
        if dates := [name for name, column in numeric_fields.items() if column.dataType.simpleString() == "date"]:
            frame = read(source._replace(known_text_columns=(*source.known_text_columns, *dates)))
        return self._convert_keys(frame)

    def convert_features(self, frame: DataFrame, markers: Sequence[str]) -> DataFrame:
        """Convert the features of well-formed rows, and null the `markers`. `MALFORMED` marks a row that fails."""
        frame, failure_reason = type_conversions.convert_columns(frame, self.feature_types, markers)
        frame = type_conversions.replace_missing_markers(frame, list(self.feature_types), markers)
        return frame if failure_reason is None else frame.withColumn(MALFORMED, failure_reason)

    def _find_columns(self, logical_type: str) -> list[str]:
        return [name for name, own_type in {**self.key_types, **self.feature_types}.items() if own_type == logical_type]

    def _gives_expected_columns(self, source: Source, read: Callable[[Source], DataFrame]) -> bool:
        """Return whether the input names its own columns. If it does, training's `--columns` could swap them."""
        expected_names = self.file_options.get("columns") or [*self.feature_types] or source.identifiers
        with suppress(InputError):
            frame = read(
                source._replace(uses_other_columns=False, value_formats=source.value_formats._replace(text_columns=()))
            )
            required_count = math.ceil(min(len(expected_names), len(frame.columns)) / 2)
            return len(type_conversions.find_fields(frame, expected_names)) >= required_count
        return False

    def _check_decimal_mark(self, frame: DataFrame, source: Source, read: Callable[[Source], DataFrame]) -> None:
        """Refuse a file in which a number such as 1.250 has one value by its own dialect and another by training's."""
        try:
            detected = read(
                source._replace(value_formats=source.value_formats._replace(decimal=None), uses_other_columns=False)
            )
        except InputError:
            return
        detected_types = dict(detected.dtypes)
        fields = type_conversions.find_fields(frame, [*self.feature_types] or frame.columns)
        names = [column.name for column in fields.values() if detected_types.get(column.name) == "double"]
        if not names or frame.sameSemantics(detected):
            return
        checksums = [F.sum(F.xxhash64(frames.get_column(name)).cast("decimal(20)")) for name in names]
        for name, *sums in zip(
            names, *(rows.select(checksums).collect()[0] for rows in (frame, detected)), strict=True
        ):
            if sums[0] != sums[1]:
                raise InputError(
                    f"The model was trained with --decimal {source.value_formats.decimal} and the column "
                    f"{name!r} seems to "
                    "use the other decimal mark: add --decimal , or --decimal ."
                )

    def _convert_keys(self, frame: DataFrame) -> DataFrame:
        """A column with a new id such as "guest" among integers keeps its type."""
        for name in type_conversions.find_fields(frame, list(self.key_types)):
            if self.key_types[name] == "string":
                frame = type_conversions.convert_to_strings(frame, name)
            else:
                well_formed = frame.where(F.isnull(MALFORMED)) if MALFORMED in frame.columns else frame
                frame = type_conversions.convert_to_integers(frame, name, well_formed) or frame
        return frame


def inherit_contract(options: JobOptions, saved: SavedJob) -> tuple[JobOptions, ReaderContract]:
    """Return `options` with training's reader options, except where a flag is explicit, and the contract."""
    inherited = {
        flag: value
        for flag in (*_VALUE_FLAGS, *_FILE_FLAGS)
        if flag not in options.explicit_flags and (value := saved.options.get(to_option_name(flag)))
    }
    is_same_input = options.input == saved.options["input"]
    options = options.inherit_values(
        saved.options, [flag for flag in inherited if flag in _VALUE_FLAGS or is_same_input]
    )
    file_options = {
        to_option_name(flag): inherited[flag] for flag in _FILE_FLAGS if flag in inherited and not is_same_input
    }
    key_types = {
        column: saved.key_types[option]
        for option, column in options.get_key_columns().items()
        # `--id-col` is not inherited, and may name an unrelated column.
        if option in saved.key_types and (option != "id_col" or column == saved.options[option])
    }
    model = saved.stages.get("scaler", saved.model)
    text_columns = () if "--as-text" in options.explicit_flags else saved.options.get("as_text") or ()
    text_col = options.text_col if isinstance(options, TextOptions) else None
    return options, ReaderContract(
        model.get_input_types(),
        key_types,
        (*text_columns, *filter(None, [text_col])),
        file_options,
        inherits_decimal="--decimal" in inherited and not is_same_input,
        libsvm_range=saved.libsvm_range,
    )


def infer_key_types(options: JobOptions, frame: DataFrame) -> dict[str, str]:
    """Return "string" or "integer" by option, for each key column of `frame` that has such a type."""
    key_types = {}
    for option, name in options.get_key_columns().items():
        for column in type_conversions.find_fields(frame, [name]).values():
            if isinstance(column.dataType, StringType | IntegralType):
                key_types[option] = "string" if isinstance(column.dataType, StringType) else "integer"
    return key_types
