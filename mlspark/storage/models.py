"""The model format: JSON and Parquet, with a version, and no pickle.

    metadata/part-00000.json   one line: class, formatVersion, uid, parameters, inputContract, and the state's index
    data/NAME/                 a Parquet table, or a nested model, for each other entry of the state
    stages/NAME/               a preprocessing stage of the model's input contract

`metadata` is where Spark's `Pipeline` and `CrossValidator` look for a stage's class.
"""

import importlib.util
import json
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Params
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from mlspark import __version__
from mlspark.engine.redaction import redact_value
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.preprocessing.input_contract import (
    STAGE_NAMES,
    InputContract,
    fit_with_contract,
    get_column_names,
    transform_with_contract,
)
from mlspark.storage.atomic_writes import stage_directory
from mlspark.storage.tables import read_small_table, write_parquet

# Version 2 adds `inputContract`, and gives the Parquet files unique names.
FORMAT_VERSION = 2

_METADATA_PATH = "metadata/part-00000.json"


class Persistable(Params, MLReadable, MLWritable):
    """An estimator or model that saves its parameters and its fitted state. A model also saves its input contract."""

    input_contract = InputContract()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Spark's base classes come first in most method resolution orders, so a method here would not override theirs.
        if issubclass(cls, Estimator) and cls.fit is Estimator.fit:
            cls.fit = fit_with_contract  # type: ignore[assignment]
        if issubclass(cls, Model) and cls.transform is Model.transform:
            cls.transform = transform_with_contract  # type: ignore[assignment]

    def get_input_types(self) -> dict[str, str]:
        """Return the logical type in training of each plain column that the model reads, under its current name."""
        names, logical_types = get_column_names(self, "featureCols"), self.input_contract.feature_types
        if len(names) != len(logical_types):
            return {}
        return {name: logical_type for name, logical_type in zip(names, logical_types, strict=True) if logical_type}

    def _get_state(self) -> dict[str, Any]:
        """Return the fitted state: JSON values, NumPy arrays, Arrow tables, DataFrames or `Persistable` objects."""
        return {}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild an object from what `_get_state` returned. Its parameters are set afterwards."""
        return cls()

    def write(self) -> MLWriter:
        return _ModelWriter(self)

    @classmethod
    def read(cls) -> MLReader:
        return _ModelReader(cls)


def save_model(model: Persistable, directory: HadoopPath) -> None:
    """Write a model into a new directory. The metadata is written last, so a directory that has it is complete."""
    contract = model.input_contract
    for name, stage in contract.stages.items():
        save_model(stage, directory / "stages" / name)
    index = {name: _save_entry(value, directory / "data" / name) for name, value in model._get_state().items()}
    metadata = {
        "class": get_public_name(type(model)),
        "formatVersion": FORMAT_VERSION,
        "mlsparkVersion": __version__,
        "uid": model.uid,
        "paramMap": {param.name: redact_value(value) for param, value in model._paramMap.items()},
        "defaultParamMap": {param.name: value for param, value in model._defaultParamMap.items()},
        "inputContract": {"featureTypes": contract.feature_types, "missingMarkers": contract.missing_markers},
        "state": index,
    }
    (directory / _METADATA_PATH).write_bytes(json.dumps(metadata).encode())


def load_model(directory: HadoopPath) -> Any:
    if not (directory / _METADATA_PATH).exists():
        raise InputError(f"{directory.display_path} is not a saved mlspark model: it has no {_METADATA_PATH}.")
    metadata = json.loads((directory / _METADATA_PATH).read_bytes())
    if metadata["formatVersion"] > FORMAT_VERSION:
        raise InputError(
            f"{directory.display_path} was saved by mlspark {metadata['mlsparkVersion']}: upgrade to open it."
        )
    state = {name: _load_entry(entry, directory / "data" / name) for name, entry in metadata["state"].items()}
    model = _find_public_class(metadata["class"])._from_state(state)
    model.input_contract = _load_contract(metadata.get("inputContract", {}), directory)
    model._resetUid(metadata["uid"])
    return model._setDefault(**metadata["defaultParamMap"])._set(**metadata["paramMap"])


def _load_contract(description: dict[str, Any], directory: HadoopPath) -> InputContract:
    """A model of format 1 has no `description`, but has its stages in the same directories."""
    stage_directories = {name: directory / "stages" / name for name in STAGE_NAMES}
    return InputContract(
        tuple(description.get("featureTypes", ())),
        tuple(description.get("missingMarkers", ())),
        {name: load_model(path) for name, path in stage_directories.items() if path.exists()},
    )


def get_public_name(cls: type) -> str:
    """Name a class by its package, as in `mlspark.fpm.FPGrowthModel`, so that its module can be moved."""
    return ".".join([*cls.__module__.split(".")[:2], cls.__name__])


def _find_public_class(name: str) -> type[Persistable]:
    package, _, class_name = name.rpartition(".")
    model_class = None
    if package.startswith("mlspark.") and package.count(".") == 1 and importlib.util.find_spec(package):
        model_class = getattr(importlib.import_module(package), class_name, None)
    if not (isinstance(model_class, type) and issubclass(model_class, Persistable)):
        raise InputError(f"The saved model names {name}, which is not a public class of mlspark {__version__}.")
    return model_class


def _save_entry(value: Any, directory: HadoopPath) -> dict[str, Any]:
    if isinstance(value, Persistable):
        save_model(value, directory)
        return {"kind": "model"}
    if isinstance(value, np.ndarray):
        write_parquet(pa.table({"value": value.ravel()}), directory)
        return {"kind": "array", "shape": value.shape}
    if isinstance(value, DataFrame):
        write_parquet(value, directory)
        return {"kind": "frame", "schema": value.schema.jsonValue()}
    if isinstance(value, pa.Table):
        write_parquet(value, directory)
        return {"kind": "table"}
    return {"kind": "value", "value": value}


def _load_entry(entry: dict[str, Any], directory: HadoopPath) -> Any:
    match entry["kind"]:
        case "model":
            return load_model(directory)
        case "array":
            return np.array(read_small_table(directory)["value"]).reshape(entry["shape"])
        case "frame":
            # The read is lazy, and must fail if the files are gone by then, whatever the session's settings.
            reader = directory.spark.read.options(ignoreMissingFiles=False, ignoreCorruptFiles=False)
            return reader.schema(StructType.fromJson(entry["schema"])).parquet(directory.pattern)
        case "table":
            return read_small_table(directory)
    return entry["value"]


class _ModelWriter(MLWriter):
    def __init__(self, model: Persistable) -> None:
        super().__init__()
        self.model = model

    def save(self, path: str) -> None:
        """Write to a sibling of `path`, then rename: Spark's overwrite would delete files that a loaded model reads."""
        target = HadoopPath(self.sparkSession, path)
        if target.exists() and not self.shouldOverwrite:
            raise FileExistsError(
                f"{target.display_path} already exists. To replace it, use write().overwrite().save(path)."
            )
        with stage_directory(target, self.shouldOverwrite) as staging_path:
            save_model(self.model, staging_path)


class _ModelReader(MLReader):
    def __init__(self, model_class: type[Persistable]) -> None:
        super().__init__()
        self.model_class = model_class

    def load(self, path: str) -> Persistable:
        model = load_model(HadoopPath(self.sparkSession, path))
        if not isinstance(model, self.model_class):
            raise InputError(f"{path} holds a {type(model).__name__}, not a {self.model_class.__name__}.")
        return model
