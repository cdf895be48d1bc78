"""Frequent itemsets and association rules by FP-growth."""

from mlspark.batch.base_jobs.itemset import ItemsetJob
from mlspark.fpm import FPGrowth


class FpGrowthJob(ItemsetJob):
    name = "fpgrowth"
    summary = "Frequent itemsets and association rules, by FP-growth."
    estimator = FPGrowth
