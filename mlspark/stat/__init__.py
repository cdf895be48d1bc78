"""Descriptive statistics of a table."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"description": ["Description", "describe"]})
