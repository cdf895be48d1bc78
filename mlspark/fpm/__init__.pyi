from .estimators import Apriori as Apriori
from .estimators import FPGrowth as FPGrowth
from .model import AprioriModel as AprioriModel
from .model import FPGrowthModel as FPGrowthModel
