"""Inputs as DataFrames: Parquet, text formats, catalog tables and generated samples."""
