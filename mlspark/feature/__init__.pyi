from .decomposition import PCA as PCA
from .decomposition import PCAModel as PCAModel
from .decomposition import TruncatedSVD as TruncatedSVD
from .decomposition import TruncatedSVDModel as TruncatedSVDModel
from .scaler import Scaler as Scaler
from .scaler import ScalerModel as ScalerModel
