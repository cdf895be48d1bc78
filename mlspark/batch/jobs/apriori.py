"""Frequent itemsets and association rules by Apriori."""

from mlspark.batch.base_jobs.itemset import ItemsetJob
from mlspark.fpm import Apriori


class AprioriJob(ItemsetJob):
    name = "apriori"
    summary = "Frequent itemsets and association rules, by Apriori."
    example = "--input sample:baskets --output out/apriori --min-support 0.02"
    estimator = Apriori
