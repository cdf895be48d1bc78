"""The parameters of the clustering estimators and their models."""

from mlspark.base.params import Configured, Option
from mlspark.base.shared_params import HasFeatures, HasHandleInvalid, HasPredictionCol, HasSeed, HasWeightCol

MAX_CLUSTER_COUNT, MAX_CANDIDATE_COUNT = 100_000, 200
# Accepted for compatibility with MLlib, and ignored.
IGNORED_MLLIB_PARAMS = ("initMode", "initSteps", "solver", "maxBlockSizeInMB", "intermediateStorageLevel")


class ClusteringParams(Configured, HasFeatures, HasWeightCol, HasPredictionCol, HasSeed, HasHandleInvalid):
    k = Option(int, "Number of clusters.", 2, at_least=1, at_most=MAX_CLUSTER_COUNT)
    maxK = Option(int, "Try each count from k to this, and select by silhouette.", at_most=MAX_CLUSTER_COUNT)
    robustK = Option(bool, "When choosing k, exclude outliers, and prefer clusters to groups of clusters.", False)
    distanceMeasure = Option(str, "Distance between rows.", "euclidean", choices=("euclidean", "cosine"))
    maxIter = Option(int, "Maximum number of Lloyd passes over all rows.", 20, at_least=0)
    tol = Option(float, "Stop when a pass lowers the SSE by less than this fraction.", 1e-4, at_least=0)
    distanceCol = Option(str, "Column that transform adds for the distance to the row's centre.")

    @property
    def is_spherical(self) -> bool:
        return self.getOrDefault(self.distanceMeasure) == "cosine"


class KMeansParams(ClusteringParams):
    splitMerge = Option(bool, "Escape local optima by split-merge search.", True)
    initMode = Option(str, "No effect: seeding is always by k-means++.", "k-means||", choices=("k-means||", "random"))
    initSteps = Option(int, "No effect.", 2, at_least=1)
    solver = Option(str, "No effect.", "auto", choices=("auto", "row", "block"))
    maxBlockSizeInMB = Option(float, "No effect.", 0.0, at_least=0)
    intermediateStorageLevel = Option(str, "No effect: blocks are kept in memory and on disk.", "MEMORY_AND_DISK")


class BisectingKMeansParams(ClusteringParams):
    k = Option(int, "Number of leaf clusters.", 4, at_least=1, at_most=MAX_CLUSTER_COUNT)
    minDivisibleClusterSize = Option(
        float, "Minimum row count of a divisible cluster; below 1, a fraction of all rows.", 1.0, above=0
    )
    refinePasses = Option(
        int, "Lloyd passes on the leaves. If positive, a row is assigned to its nearest leaf.", 0, at_least=0
    )
    intermediateStorageLevel = KMeansParams.intermediateStorageLevel
