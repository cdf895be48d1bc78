"""What a job declares: its flags, its defaults, and what it does with a `Run`."""

from collections.abc import Mapping
from types import get_original_bases
from typing import Any, ClassVar, get_args

from mlspark.base.params import Configured, Option, get_declared_options
from mlspark.batch.context import Run
from mlspark.batch.job_model import SavedJob
from mlspark.batch.options import COMMON_FLAGS, JobOptions, to_flag
from mlspark.batch.outputs.publishing import Output
from mlspark.engine.spark.hadoop.paths import HadoopPath


class Job[O: JobOptions = JobOptions]:
    """A batch job. Its flags are those of the options class `O`, and its estimator's parameters."""

    name: ClassVar[str]
    summary: ClassVar[str]
    # Arguments that run the job on a sample.
    example: ClassVar[str]
    # The names that `--require` may use.
    metrics: ClassVar[tuple[str, ...]] = ()
    # The summary shows the first rows of the first of these tables that has any.
    results: ClassVar[tuple[str, ...]] = ()
    # False where the output is shared by many runs, so that no one report could describe it.
    reports: ClassVar[bool] = True
    estimator: ClassVar[type[Configured] | None] = None
    # Parameters that get no flag, beside `handleInvalid` and `predictionCol`.
    hidden_params: ClassVar[tuple[str, ...]] = ()
    # Set from the type argument `O`.
    options_class: ClassVar[type[JobOptions]] = JobOptions
    # Where the job's defaults differ from the declared ones, by flag.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # Further differences, with `--text-col`.
    text_defaults: ClassVar[Mapping[str, Any]] = {}
    # Flags that `predict` takes for this job's model. Where not given there, they keep their value from training.
    predict_flags: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if arguments := get_args(get_original_bases(cls)[0]):
            # In a generic base job, the argument is a type variable.
            cls.options_class = getattr(arguments[0], "__bound__", arguments[0])

    def check(self, options: O) -> None:
        """Raise `InputError` for options that contradict each other. Spark has not started yet."""

    def resolve_options(self, options: O) -> O:
        """Return the checked `options` with the defaults that depend on other options."""
        return options

    def create_output(self, target: HadoopPath, options: O) -> Output:
        return Output(target, self.name)

    def run(self, run: Run[O]) -> None:
        raise NotImplementedError

    def predict(self, run: Run[O], saved: SavedJob[Any]) -> None:
        """Apply the model that `run` saved to the input of `jobs/predict.py`. An override names its class."""
        raise NotImplementedError

    def get_own_flags(self) -> dict[str, Option]:
        own = self.get_estimator_flags() | self.options_class.get_declared_flags()
        return {flag: option for flag, option in own.items() if flag not in COMMON_FLAGS}

    def get_all_flags(self) -> dict[str, Option]:
        return {**COMMON_FLAGS, **self.get_own_flags()}

    def get_predict_flags(self) -> dict[str, Option]:
        flags = self.get_estimator_flags() | self.options_class.get_declared_flags(for_predict=True)
        return {flag: flags[flag] for flag in self.predict_flags}

    def get_estimator_flags(self) -> dict[str, Option]:
        hidden = {"handleInvalid", "predictionCol", *self.hidden_params}
        declared = get_declared_options(self.estimator) if self.estimator else {}
        return {to_flag(name): option for name, option in declared.items() if name not in hidden}
