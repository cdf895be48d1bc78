"""Why an existing directory must not be replaced: it holds files that the job did not write."""

import json
import re
from contextlib import suppress
from typing import Any

from mlspark.batch.outputs.layout import RUN_FILE
from mlspark.engine.spark.hadoop.paths import HadoopPath

# What Spark, Hadoop and file managers add by themselves.
_AUXILIARY_FILE = re.compile(r"\..*\.crc|\.DS_Store|_SUCCESS")
_OWN_NESTED_FILE = re.compile(r"part-\d+.*|job\.json")


def read_run_record(output: HadoopPath) -> dict[str, Any]:
    """Return the output's run.json, or an empty dict if it has none that mlspark wrote."""
    with suppress(ValueError):
        record = json.loads((output / RUN_FILE).read_bytes()) if (output / RUN_FILE).exists() else None
        if isinstance(record, dict) and {"job", "status"} <= record.keys():
            return record
    return {}


def is_empty_output(output: HadoopPath) -> bool:
    """Return whether `output` is missing, or holds only files that Spark, Hadoop or a file manager adds."""
    return not output.exists() or all(_AUXILIARY_FILE.fullmatch(child.name) for child in output.list_children())


def find_overwrite_conflict(output: HadoopPath, job_name: str) -> str | None:
    """Return the predicate of an error message if `output` is neither empty nor purely an output of this job."""
    if not output.is_directory():
        return "is a file"
    record = read_run_record(output)
    if record and record["job"] != job_name:
        return f"is the output of the {record['job']} job"
    own_names = [RUN_FILE, *record.get("outputs", ())] if record else []
    for child in output.list_children():
        if _AUXILIARY_FILE.fullmatch(child.name):
            continue
        if unexpected_file := _find_unexpected_file(child) if child.name in own_names else child.name:
            return f"holds {unexpected_file}, which this job did not write"
    return None


def _find_unexpected_file(directory: HadoopPath) -> str | None:
    for path in directory.list_files() if directory.is_directory() else ():
        name = path.rpartition("/")[2]
        if not _AUXILIARY_FILE.fullmatch(name) and not _OWN_NESTED_FILE.fullmatch(name):
            return f"{directory.name}/{path}"
    return None
