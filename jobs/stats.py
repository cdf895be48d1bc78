"""spark-submit jobs/stats.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("stats"))
