"""spark-submit jobs/naive_bayes.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("naive_bayes"))
