"""Principal component analysis."""

from mlspark.batch.base_jobs.decomposition import DecompositionJob
from mlspark.feature import PCA


class PcaJob(DecompositionJob):
    name = "pca"
    summary = "Find the principal components of a table, and each row's scores on them."
    example = "--input sample:shoppers --id-col customer_id --scale standard --k 2 --output out/pca"
    estimator = PCA
    defaults = {"--centered": True}
