"""A decision tree by C4.5."""

from dataclasses import replace

from mlspark.batch.base_jobs.tree import TreeJob, TreeOptions
from mlspark.classification import C45Classifier


class C45Job(TreeJob):
    name = "c45"
    summary = "A pruned decision tree by C4.5: gain ratio, a branch per category, thresholds on numbers."
    example = "--input sample:customers --test-fraction 0.2 --output out/c45"
    estimator = C45Classifier
    defaults = {**TreeJob.defaults, "--missing-values": "learn"}

    def check(self, options: TreeOptions) -> None:
        super().check(self.resolve_options(options))

    def resolve_options(self, options: TreeOptions) -> TreeOptions:
        """`--confidence-factor` alone selects the pruning of the original C4.5."""
        if "--confidence-factor" in options.explicit_flags and "--prune" not in options.explicit_flags:
            return replace(options, prune="pessimistic")
        return options
