"""spark-submit jobs/id3.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("id3"))
