"""A hierarchy of clusters, by bisecting k-means."""

from pyspark.sql import DataFrame

from mlspark.batch.base_jobs.clustering import ClusteringJob, ClusteringOptions
from mlspark.batch.context import Run
from mlspark.batch.inputs.pipeline import Preparation
from mlspark.clustering import BisectingKMeans, BisectingKMeansModel
from mlspark.clustering.model import ClusteringModel


class BisectingKMeansJob(ClusteringJob):
    name = "bisecting_kmeans"
    summary = "Cluster rows or documents into a hierarchy by bisecting k-means."
    example = "--input sample:shoppers --id-col customer_id --scale standard --k 5 --output out/hierarchy"
    estimator = BisectingKMeans
    defaults = {**ClusteringJob.defaults, "--refine-passes": 5}

    def describe(
        self, run: Run[ClusteringOptions], model: ClusteringModel, preparation: Preparation, rows: DataFrame
    ) -> None:
        super().describe(run, model, preparation, rows)
        assert isinstance(model, BisectingKMeansModel)
        run.write("hierarchy", model.map_centers(preparation.unscale).hierarchy())
