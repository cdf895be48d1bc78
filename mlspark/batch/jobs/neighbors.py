"""Each row's nearest rows."""

from typing import Any

from pyspark.sql import DataFrame

from mlspark.batch.base_jobs.table import FittedPipeline, TableJob, TableOptions
from mlspark.batch.context import Run
from mlspark.batch.inputs.pipeline import read_rows
from mlspark.batch.inputs.row_ids import ROW_ID, append_row_id
from mlspark.batch.job_model import SavedJob
from mlspark.batch.options import declare_flag
from mlspark.batch.reports import neighbors as report
from mlspark.neighbors import NearestNeighbors, NearestNeighborsModel


class NeighborsOptions(TableOptions):
    test_input: str | None = declare_flag(
        "Rows whose neighbours to find in --input. Without it, those of --input's own.", is_path=True
    )
    k: int


class NeighborsJob(TableJob[NeighborsOptions]):
    name = "neighbors"
    summary = "Find each row's k nearest rows; with --text-col, the most similar documents."
    example = "--input sample:news --text-col text --id-col id --k 5 --output out/neighbors"
    metrics = ("rows",)
    results = ("neighbors",)
    estimator = NearestNeighbors
    hidden_params = ("idCol", "neighborsCol", "distancesCol")
    defaults = {"--k": 10}
    text_defaults = {"--distance-measure": "cosine"}
    predict_flags = (*TableJob.predict_flags, "--k")

    def get_fixed_params(self, run: Run[NeighborsOptions]) -> dict[str, Any]:
        return {"idCol": ROW_ID}

    def run(self, run: Run[NeighborsOptions]) -> None:
        options, training_set = run.options, self.read_training_set(run)
        queries = training_set.read_test(run, options.test_input) if options.test_input else None
        rows = append_row_id(run, training_set.rows)
        passthrough_columns = run.select_output_columns(rows, training_set.rows.columns, []).columns
        pipeline, vectors = training_set.fit(options, rows, [*passthrough_columns, ROW_ID])
        if queries is None:
            _write_neighbors(run, pipeline.model.neighborsOf(vectors, passthrough_columns, excludeSelf=True))
        else:
            _write_for_queries(run, pipeline, queries, "test")
        run.save_model(pipeline.model, **pipeline.preparation.stages)

    def predict(self, run: Run[NeighborsOptions], saved: SavedJob[NearestNeighborsModel]) -> None:
        pipeline = FittedPipeline.restore(run, saved)
        pipeline.model.setParams(k=run.options.k)
        _write_for_queries(run, pipeline, read_rows(run), "input")


def _write_for_queries(
    run: Run[NeighborsOptions], pipeline: FittedPipeline[NearestNeighborsModel], queries: DataFrame, part: str
) -> None:
    """A query that has no distance to any row is rejected."""
    model = pipeline.model
    validate = model.create_query_validator()
    rows = pipeline.preparation.prepare(
        run, queries, lambda vectors: (model.resolve_columns(vectors).names, validate), part
    )
    _write_neighbors(run, model.neighborsOf(rows, run.select_output_columns(queries, queries.columns, []).columns))


def _write_neighbors(run: Run[NeighborsOptions], neighbors: DataFrame) -> None:
    run.metrics["rows"] = run.write("neighbors", neighbors)
    run.add_report_sections(report.describe_neighbors, run)
