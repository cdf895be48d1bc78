from .nearest import NearestNeighbors as NearestNeighbors
from .nearest import NearestNeighborsModel as NearestNeighborsModel
