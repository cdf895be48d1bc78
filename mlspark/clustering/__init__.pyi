from .bisecting import BisectingKMeans as BisectingKMeans
from .bisecting import BisectingKMeansModel as BisectingKMeansModel
from .kmeans import KMeans as KMeans
from .kmeans import KMeansModel as KMeansModel
from .summary import BisectingKMeansSummary as BisectingKMeansSummary
from .summary import ClusteringSummary as ClusteringSummary
from .summary import KMeansSummary as KMeansSummary
