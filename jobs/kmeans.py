"""spark-submit jobs/kmeans.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("kmeans"))
