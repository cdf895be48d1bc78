"""Recommendations by matrix factorization."""

from pyspark.sql import DataFrame

from mlspark.batch.base_jobs.recommender import ModelFitter, RecommenderJob, RecommenderOptions
from mlspark.batch.context import Run
from mlspark.batch.job_model import load_job
from mlspark.batch.options import declare_flag
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.recommendation import ALS, ALSModel

# Setting or tuning one of these turns off the search for --shrinkage.
_PENALTY_FLAGS = ("--reg-param", "--shrinkage")
# These must have the initial model's values.
_FACTOR_FLAGS = ("--rank", "--biases", "--nonnegative")
_INHERITED_FLAGS = (*_PENALTY_FLAGS, *_FACTOR_FLAGS, "--alpha", "--strength")


class AlsOptions(RecommenderOptions):
    init_model: str | None = declare_flag(
        "Output of an earlier run: start from its factors, with its rank and regularization.", is_path=True
    )
    shrinkage: float = declare_flag(
        f"{ALS.shrinkage.doc} Unless this or --reg-param is set, it is chosen on held-out training rows.",
        5.0,
        at_least=0,
    )


class AlsJob(RecommenderJob[AlsOptions]):
    name = "als"
    summary = "Top-k recommendations and similar items, by alternating least squares."
    example = "--input sample:ratings --output out/als --test-fraction 0.2"
    estimator = ALS
    hidden_params = (
        *RecommenderJob.hidden_params,
        *("numUserBlocks", "numItemBlocks", "blockSize", "intermediateStorageLevel", "finalStorageLevel"),
        "autoShrinkage",
    )
    defaults = {**RecommenderJob.defaults, "--rank": 32, "--reg-param": 0.05, "--alpha": 3.0, "--biases": True}

    def create_estimator(self, options: AlsOptions) -> ALS:
        estimator = super().create_estimator(options)
        assert isinstance(estimator, ALS)
        if "--max-iter" not in options.explicit_flags:
            estimator.clear(estimator.maxIter)
        is_automatic = not options.init_model and options.explicit_flags.isdisjoint(_PENALTY_FLAGS)
        return estimator.setParams(autoShrinkage=is_automatic)

    def create_fitter(self, run: Run[AlsOptions]) -> ModelFitter:
        initial_model = _inherit_from_previous_run(run, run.options.init_model) if run.options.init_model else None
        self.create_estimator(run.options).setInitialModel(initial_model).checkInitialModel()

        def fit_model(rows: DataFrame, is_published: bool) -> ALSModel:
            estimator = self.create_estimator(run.options)
            if "shrinkage_search" in run.details:
                # The fit for --test-fraction has chosen, without the test rows.
                estimator.setParams(autoShrinkage=False)
            # The initial model has seen most of the rows that this run holds out, and would inflate their metrics.
            model = estimator.setInitialModel(initial_model if is_published else None).fit(rows)
            if estimator.getOrDefault(estimator.autoShrinkage):
                _record_search(run, model)
            if is_published:
                run.adopt_options(run.options.replace_values({"max_iter": len(model.trainingErrors)}))
            elif initial_model:
                run.notes.append("The metrics are those of a fit without --init-model, which may have seen test rows.")
            return model

        return fit_model


def _inherit_from_previous_run(run: Run[AlsOptions], path: str) -> ALSModel:
    """Load `--init-model`, and take from it each reader option and hyperparameter that this run does not set."""
    if flags := run.options.get_tuned_flags().intersection(_FACTOR_FLAGS):
        raise InputError(f"--tune cannot vary {min(flags)}, since --init-model determines it.")
    saved = load_job(HadoopPath(run.spark, path))
    if not isinstance(saved.model, ALSModel):
        raise InputError(f"--init-model holds a model of the {saved.job_name} job, not of als.")
    run.inherit_contract(run.options.inherit_values(saved.options, _INHERITED_FLAGS), saved)
    return saved.model


def _record_search(run: Run[AlsOptions], model: ALSModel) -> None:
    run.adopt_options(run.options.replace_values({"shrinkage": model.shrinkage}))
    metric, trials = "ndcg" if run.options.implicit_prefs else "rmse", model.shrinkageTrials
    run.details["shrinkage_search"] = [{"shrinkage": shrinkage, metric: score} for shrinkage, score in trials]
    if trials:
        run.notes.append(f"--shrinkage {model.shrinkage:g} was chosen by {metric} on held-out training rows.")
