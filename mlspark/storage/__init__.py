"""Parquet tables and the model format, on any Hadoop file system."""
