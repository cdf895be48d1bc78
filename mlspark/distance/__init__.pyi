from .matrices import distance as distance
from .matrices import distances as distances
