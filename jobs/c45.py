"""spark-submit jobs/c45.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("c45"))
