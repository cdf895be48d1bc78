"""spark-submit jobs/knn.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("knn"))
