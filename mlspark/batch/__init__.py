"""What makes a job: options, the runner, publishing, and one small module per job in `jobs`."""

from mlspark.batch.launcher.pyspark_path import prefer_compiled_pyspark

# Here, since a job's driver and its workers both come this way before they import PySpark.
prefer_compiled_pyspark()
