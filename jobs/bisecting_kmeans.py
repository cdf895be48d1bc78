"""spark-submit jobs/bisecting_kmeans.py --help"""

from mlspark.batch.command import run_job

raise SystemExit(run_job("bisecting_kmeans"))
