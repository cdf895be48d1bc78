"""`DIR/model` of a job: the estimator's own saved model with its input contract, plus what only `predict` needs.

job.json        the job's name, its options, the types of its id and label columns, and the names of its stages
stages/NAME/    the model's preprocessing stages, and any further model, such as an index of documents
"""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from mlspark.base.params import Configured
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.preprocessing.input_contract import STAGE_NAMES
from mlspark.sources.source import IndexRange
from mlspark.storage.models import load_model, save_model

MODEL = "model"

_JOB_FILE = "job.json"


class SavedJob[M: Configured = Configured](NamedTuple):
    job_name: str
    options: dict[str, Any]
    model: M
    stages: dict[str, Any]
    # "string" or "integer", by the option that names the column, such as `user_col`.
    key_types: dict[str, str]
    # The feature indices of the training input, if that was libsvm text.
    libsvm_range: IndexRange | None = None


def save_job(saved: SavedJob, directory: HadoopPath) -> None:
    model, input_stages = saved.model.copy(), {}
    for name, stage in saved.stages.items():
        if name in STAGE_NAMES:
            input_stages[name] = stage
        else:
            save_model(stage, directory / "stages" / name)
    markers = tuple(saved.options.get("missing") or ())
    model.input_contract = replace(model.input_contract, stages=input_stages, missing_markers=markers)
    save_model(model, directory)
    description = {
        "job": saved.job_name,
        "options": saved.options,
        "keyTypes": saved.key_types,
        "libsvmRange": saved.libsvm_range,
        "stages": list(saved.stages),
    }
    (directory / _JOB_FILE).write_bytes(json.dumps(description, ensure_ascii=False, indent=2).encode())


def load_job(path: HadoopPath) -> SavedJob:
    """Open a job's output directory, or the `model` directory in it."""
    directory = path if (path / _JOB_FILE).exists() else path / MODEL
    if not (directory / _JOB_FILE).exists():
        problem = "holds no model" if path.exists() else "does not exist"
        raise InputError(f"{path.display_path} {problem}: give the output directory of a job that fits one.")
    description = json.loads((directory / _JOB_FILE).read_bytes())
    model = load_model(directory)
    # A job applies the markers as it reads, where an explicit `--missing` replaces them.
    model.input_contract = replace(model.input_contract, missing_markers=())
    stages = {
        name: model.input_contract.stages.get(name) or load_model(directory / "stages" / name)
        for name in description["stages"]
    }
    libsvm_range = IndexRange(*values) if (values := description.get("libsvmRange")) else None
    key_types = description.get("keyTypes", {})
    return SavedJob(description["job"], description["options"], model, stages, key_types, libsvm_range)
