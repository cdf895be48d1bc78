"""One module per job, named as the job is. Each defines one `Job` subclass with that `name`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlspark.batch.job import Job


def list_job_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def get_job(name: str) -> Job[Any]:
    members = vars(importlib.import_module(f"{__name__}.{name}")).values()
    job_class: type[Job[Any]] = next(cls for cls in members if isinstance(cls, type) and vars(cls).get("name") == name)
    return job_class()
