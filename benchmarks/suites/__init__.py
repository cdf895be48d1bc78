"""One module per family of algorithms, each with `CASES`."""
