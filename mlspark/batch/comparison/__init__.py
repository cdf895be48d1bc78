"""The comparison of a run with the previous one: where that is, and how their rows, metrics and tables differ."""
