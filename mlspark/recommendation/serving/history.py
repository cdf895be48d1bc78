"""Ranking of a user's own items, and its merge with the model's list, for lists that may repeat an item."""

import numpy as np

from mlspark.distance.top_k import TopK, create_top_k, sort_top_k
from mlspark.numeric.jit import no_alloc_kernel
from mlspark.numeric.matrices import replace_values
from mlspark.recommendation.data.csr import Csr, encode_one_hot
from mlspark.recommendation.knn.similarity import DOT_PRODUCT, TargetIndex, find_most_similar

# A history score is the decayed event weight times (the item's user count)^this.
POPULARITY_EXPONENT = 0.15


def rank_entries(rows: Csr, allowed: np.ndarray | None, k: int, excluded: Csr) -> TopK:
    """Rank each row's positive entries, as the top k of the product of the identity matrix and `rows`."""
    identity = encode_one_hot(np.arange(rows.shape[0]), rows.shape[0])
    return sort_top_k(find_most_similar(identity, TargetIndex.from_columns(rows, allowed), DOT_PRODUCT, k, excluded))


def compute_history_scores(recent: Csr, user_counts: np.ndarray) -> Csr:
    factors = np.maximum(user_counts, 1).astype(np.float32) ** np.float32(POPULARITY_EXPONENT)
    return replace_values(recent, recent.data * factors[recent.indices])


def merge_lists(model: TopK, history: TopK, history_weight: float) -> tuple[TopK, np.ndarray]:
    """Merge two ranked lists per user. Return the result, and the mask of its entries that come from `history`.

    An item's priority is the larger of `model score / best model score` and
    `history_weight * sqrt(history score / best history score)`. The entries keep their scores.
    """
    merged, is_history = (
        create_top_k(len(model.ids), model.ids.shape[1], np.float32),
        np.zeros(model.ids.shape, np.bool_),
    )
    item_count = max(model.ids.max(initial=0), history.ids.max(initial=0)) + 1
    _merge_by_priority(model, history, history_weight, np.full(item_count, -1, np.int64), merged, is_history)
    return merged, is_history


@no_alloc_kernel
def _merge_by_priority(
    model: TopK, history: TopK, history_weight: float, last_users: np.ndarray, merged: TopK, is_history: np.ndarray
) -> None:
    """Fill `merged` and `is_history` (users, k). `last_users` (items,) int64 is the latest user to list each item."""
    k = merged.ids.shape[1]
    for user in range(len(merged.ids)):
        slot, model_slot, history_slot = 0, 0, 0
        while slot < k:
            has_model = model_slot < k and model.ids[user, model_slot] >= 0
            takes_history = history_slot < k and history.ids[user, history_slot] >= 0
            if not (has_model or takes_history):
                break
            if has_model and takes_history and model.scores[user, 0] > 0:
                priority = history_weight * np.sqrt(history.scores[user, history_slot] / history.scores[user, 0])
                takes_history = priority >= model.scores[user, model_slot] / model.scores[user, 0]
            if takes_history:
                item, score = history.ids[user, history_slot], history.scores[user, history_slot]
                history_slot += 1
            else:
                item, score = model.ids[user, model_slot], model.scores[user, model_slot]
                model_slot += 1
            if last_users[item] != user:
                last_users[item] = user
                merged.ids[user, slot], merged.scores[user, slot], is_history[user, slot] = item, score, takes_history
                slot += 1
