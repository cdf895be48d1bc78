"""Apply the model of an earlier run to new rows."""

from typing import Any

from mlspark.base.params import Option, with_default
from mlspark.batch.context import Run
from mlspark.batch.job import Job
from mlspark.batch.job_model import load_job
from mlspark.batch.jobs import get_job, list_job_names
from mlspark.batch.options import COMMON_FLAGS, JobOptions, PathOption, declare_flag, to_option_name
from mlspark.engine.progress import track_stage
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError


class PredictOptions(JobOptions):
    model: str = declare_flag("Output directory of a job that fits a model.", is_path=True)


class PredictJob(Job[PredictOptions]):
    name = "predict"
    summary = "Apply the model of an earlier run to new rows."
    example = "--model out/baskets --input sample:baskets --output out/suggestions"
    results = ("recommendations", "predictions", "neighbors", "scores", "keywords")

    @property
    def metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(metric for job in self._list_other_jobs() for metric in job.metrics))

    def get_own_flags(self) -> dict[str, Option]:
        flags = super().get_own_flags()
        for job in self._list_other_jobs():
            for flag, option in job.get_predict_flags().items():
                flags[flag] = with_default(option, None)
        return flags

    def check(self, options: PredictOptions) -> None:
        if not options.model:
            raise InputError("--model is missing: give the output directory of a job that fits one.")
        if "--query" in options.explicit_flags and options.input:
            raise InputError("--query replaces --input: give one of them.")

    def run(self, run: Run[PredictOptions]) -> None:
        with track_stage(run.spark, "load the model"):
            saved = load_job(HadoopPath(run.spark, run.options.model))
        training_job = get_job(saved.job_name)
        if unsupported := run.options.explicit_flags - {*COMMON_FLAGS, "--model", *training_job.predict_flags}:
            raise InputError(
                f"{', '.join(sorted(unsupported))} does not apply to a model of the {training_job.name} job."
            )
        training_flags = training_job.get_own_flags() | training_job.get_predict_flags()
        values = run.options.get_values()
        for flag in training_flags.keys() - run.options.explicit_flags:
            name, option = to_option_name(flag), training_flags[flag]
            # A file that training read, such as a dictionary, is inside the model by now.
            values[name] = None if isinstance(option, PathOption) else saved.options.get(name, option.default)
        flags = {**run.options.flags, **training_flags}
        run.inherit_contract(training_job.options_class.from_values(flags, run.options.explicit_flags, values), saved)
        training_job.predict(run, saved)

    def _list_other_jobs(self) -> list[Job[Any]]:
        return [get_job(name) for name in list_job_names() if name != self.name]
