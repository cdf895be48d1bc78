"""HDFS, YARN and an S3 endpoint on loopback, for tests, benchmarks and experiments. See `testcluster/run.sh`."""
