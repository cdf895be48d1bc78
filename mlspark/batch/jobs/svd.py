"""Truncated SVD; on text, latent semantic indexing."""

from collections import Counter
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from mlspark.batch.base_jobs.decomposition import SCORES, DecompositionJob, DecompositionOptions
from mlspark.batch.base_jobs.table import FittedPipeline
from mlspark.batch.context import Run
from mlspark.batch.inputs.row_ids import ROW_ID, append_row_id
from mlspark.batch.job_model import SavedJob
from mlspark.batch.options import declare_flag
from mlspark.batch.reports import neighbors as report
from mlspark.errors import InputError
from mlspark.feature import TruncatedSVD
from mlspark.feature.decomposition import DecompositionModel
from mlspark.neighbors import NearestNeighbors
from mlspark.numeric.arrow import build_matrix_column

_QUERY = "query"


class SvdOptions(DecompositionOptions):
    query: str | None = declare_flag(
        "Instead of --input: find the training documents nearest in meaning to this text.", predict_only=True
    )
    top_k: int = declare_flag(
        "Length of each list: a user's items, or a query's documents.", 10, at_least=1, predict_only=True
    )


class SvdJob(DecompositionJob[SvdOptions]):
    name = "svd"
    summary = "Truncated SVD of a table; with --text-col, topics and search by meaning (LSI)."
    example = "--input sample:news --text-col text --id-col id --k 8 --output out/lsi"
    estimator = TruncatedSVD
    predict_flags = (*DecompositionJob.predict_flags, "--query", "--top-k")

    def add_row_ids(self, run: Run[SvdOptions], rows: DataFrame) -> DataFrame:
        return append_row_id(run, rows) if run.options.text_col else rows

    def fit_extra_stages(
        self, run: Run[SvdOptions], pipeline: FittedPipeline[DecompositionModel], scored: DataFrame
    ) -> dict[str, Any]:
        if not pipeline.preparation.vectorizer:
            return {}
        vectors = pipeline.model.pc.toArray() * pipeline.model.singularValues.values
        run.write(
            "term_vectors",
            pa.table({"term": pipeline.preparation.vectorizer.terms, "vector": build_matrix_column(vectors)}),
        )
        return {"documents": NearestNeighbors(featuresCol=SCORES, idCol=ROW_ID, distanceMeasure="cosine").fit(scored)}

    def predict(self, run: Run[SvdOptions], saved: SavedJob[DecompositionModel]) -> None:
        options = run.options
        if options.query is None:
            return super().predict(run, saved)
        pipeline = FittedPipeline.restore(run, saved)
        if not pipeline.preparation.vectorizer:
            raise InputError("--query does not apply: this model was not trained on text.")
        query = run.spark.createDataFrame(pa.table({_QUERY: [options.query]}))
        scored = pipeline.model.transform(pipeline.preparation.vectorizer.setParams(inputCol=_QUERY).transform(query))
        neighbors = saved.stages["documents"].setK(options.top_k).neighborsOf(scored, [_QUERY])
        if not run.write("neighbors", neighbors):
            raise InputError(f"The model knows no word of the query {options.query!r}.")
        run.record_rows(1, Counter(), None)
        run.add_report_sections(report.describe_neighbors, run)
