"""The base of the jobs pca and svd."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pyspark.sql import DataFrame

from mlspark.batch.base_jobs.table import FittedPipeline, TableJob, TableOptions
from mlspark.batch.context import Run
from mlspark.batch.inputs.pipeline import read_rows
from mlspark.batch.inputs.text_options import FUNCTION_WORDS
from mlspark.batch.job_model import SavedJob
from mlspark.batch.options import declare_flag
from mlspark.batch.outputs.top_terms import build_top_term_table
from mlspark.batch.reports import decomposition as report
from mlspark.batch.reports import text as text_report
from mlspark.errors import InputError
from mlspark.feature.decomposition import DecompositionModel

SCORES = "scores"

_DEFAULT_VARIANCE, _DEFAULT_TOPIC_COUNT = 0.95, 100


class DecompositionOptions(TableOptions):
    k: int | None = declare_flag(
        f"Number of components. Default: --variance {_DEFAULT_VARIANCE}; of text, {_DEFAULT_TOPIC_COUNT}.", at_least=1
    )
    top_terms: int = declare_flag("With --text-col, the number of terms to list for each topic.", 10, at_least=1)
    function_words: bool = declare_flag(FUNCTION_WORDS)
    reconstruct: bool = declare_flag("Add to scores the features that they stand for.", False)
    variance: float | None


class DecompositionJob[O: DecompositionOptions = DecompositionOptions](TableJob[O]):
    metrics = ("explained", "k")
    results = ("top_terms", "components", SCORES)
    hidden_params = ("inputCol", "outputCol", "maxK")
    text_defaults: ClassVar[Mapping[str, Any]] = {"--max-features": 100_000, "--sublinear-tf": True}
    predict_flags: ClassVar[tuple[str, ...]] = (*TableJob.predict_flags, "--reconstruct")

    def check(self, options: O) -> None:
        super().check(options)
        if options.k and options.variance:
            raise InputError("--k and --variance both give the number of components: give one of them.")
        if options.text_col and options.reconstruct:
            raise InputError("--reconstruct does not apply to --text-col: it would write every term for every row.")

    def resolve_options(self, options: O) -> O:
        has_size = options.k or options.variance or options.text_col
        return options if has_size else replace(options, variance=_DEFAULT_VARIANCE)

    def get_fixed_params(self, run: Run[O]) -> dict[str, Any]:
        return {} if run.options.k or run.options.variance else {"maxK": _DEFAULT_TOPIC_COUNT}

    def run(self, run: Run[O]) -> None:
        training_set = self.read_training_set(run)
        rows = self.add_row_ids(run, training_set.rows)
        passthrough = run.select_output_columns(training_set.rows, training_set.rows.columns, [])
        extra = [name for name in rows.columns if name not in training_set.rows.columns]
        pipeline: FittedPipeline[DecompositionModel]
        pipeline, vectors = training_set.fit(run.options, rows, [*passthrough.columns, *extra])
        model, scored = pipeline.model, _write_scores(run, pipeline.model, vectors, training_set.rows.columns)
        run.metrics |= {"explained": float(model.explainedVariance.values.sum()), "k": model.getK()}
        components = model.componentTable()
        if not (pipeline.preparation.vectorizer or training_set.columns.numeric_features.is_packed):
            components = components.append_column("features", [[model.featureNames] * model.getK()])
        run.write("components", components)
        run.add_report_sections(report.describe_components, run, pipeline.feature_names, not run.options.text_col)
        if pipeline.preparation.vectorizer:
            terms = build_top_term_table(
                "component",
                None,
                model.pc.toArray().T,
                pipeline.preparation.vectorizer.terms,
                run.options.top_terms,
                run.options.function_words,
            )
            run.write("top_terms", terms)
            run.add_report_sections(text_report.describe_top_terms, run, "Topics")
        run.save_model(model, **pipeline.preparation.stages, **self.fit_extra_stages(run, pipeline, scored))

    def add_row_ids(self, run: Run[O], rows: DataFrame) -> DataFrame:
        """Append the columns that `fit_extra_stages` needs."""
        return rows

    def fit_extra_stages(
        self, run: Run[O], pipeline: FittedPipeline[DecompositionModel], scored: DataFrame
    ) -> dict[str, Any]:
        return {}

    def predict(self, run: Run[O], saved: SavedJob[DecompositionModel]) -> None:
        pipeline = FittedPipeline.restore(run, saved)
        frame = read_rows(run)
        _write_scores(run, pipeline.model, pipeline.prepare(run, frame, "input"), frame.columns)


def _write_scores(
    run: Run[DecompositionOptions], model: DecompositionModel, rows: DataFrame, original: list[str]
) -> DataFrame:
    scored = model.transform(rows)
    if run.options.reconstruct:
        run.write(SCORES, run.select_output_columns(model.reconstruct(scored), original, [SCORES, "reconstructed"]))
    else:
        run.write(SCORES, run.select_output_columns(scored, original, [SCORES]))
    return scored
