from .description import Description as Description
from .description import describe as describe
