"""A decision tree with a branch per value, by ID3."""

from mlspark.batch.base_jobs.tree import TreeJob
from mlspark.classification import ID3Classifier


class Id3Job(TreeJob):
    name = "id3"
    summary = "A pruned decision tree with a branch per value, by ID3."
    example = "--input sample:customers --test-fraction 0.2 --output out/id3"
    estimator = ID3Classifier
