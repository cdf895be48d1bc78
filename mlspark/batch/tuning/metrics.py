"""The held-out metrics that can rank trials, and the direction of each."""

from collections.abc import Iterable

MINIMIZED_METRICS = ("rmse", "mae", "log_loss")
_MAXIMIZED_METRICS = (
    *("auc", "average_precision", "lift", "accuracy", "precision", "recall", "f1"),
    *("weighted_precision", "weighted_recall", "weighted_f1", "r2", "ndcg", "coverage"),
)
# Without `--tune-metric`, the first of these that the trials have.
DEFAULT_METRICS = ("auc", "accuracy", "rmse", "ndcg")


def select_tuning_metrics(names: Iterable[str]) -> list[str]:
    """Return those of `names` that have a direction, without repeats."""
    return [name for name in dict.fromkeys(names) if name in MINIMIZED_METRICS or name in _MAXIMIZED_METRICS]
