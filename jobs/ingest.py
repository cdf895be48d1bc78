"""spark-submit jobs/ingest.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("ingest"))
