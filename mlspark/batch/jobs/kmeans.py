"""Clusters of rows or of documents, by k-means."""

from mlspark.batch.base_jobs.clustering import ClusteringJob
from mlspark.clustering import KMeans


class KMeansJob(ClusteringJob):
    name = "kmeans"
    summary = "Cluster rows or documents by k-means."
    example = "--input sample:shoppers --id-col customer_id --scale standard --k 2..10 --output out/segments"
    estimator = KMeans
