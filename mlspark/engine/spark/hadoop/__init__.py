"""Hadoop file systems: their paths and permissions on the driver, and their reads and writes on executors."""
