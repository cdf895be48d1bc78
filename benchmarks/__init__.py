"""Benchmarks of mlspark against peer libraries. See `benchmarks/run.sh --help`."""
