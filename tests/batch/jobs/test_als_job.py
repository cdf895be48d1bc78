"""What the als job adds to the recommender jobs: the choice of --shrinkage, and --init-model."""

from pathlib import Path

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse

from mlspark.evaluation.ranking import RankingTotals
from mlspark.recommendation import ALSModel
from tests.recommendation import reference

FORMAT_1 = Path(__file__).parents[2] / "storage/format_1"


def read_pairs(result):
    return {(row["user"], row["item"]) for row in result.rows("recommendations")}


def test_shrinkage_is_chosen_without_the_test_rows_unless_a_penalty_is_set(job, table, tmp_path):
    ratings = reference.generate_ratings(300, 40)
    users, items = np.nonzero(~np.isnan(ratings))
    rows = pd.DataFrame({"user": users, "item": items, "rating": ratings[users, items]})
    flags = ["als", "--rank", 2, "--max-iter", 1, "--similar-items", 0, "--input"]
    tested = job(*flags, table("all", **rows), "--test-fraction", 0.2)
    is_test = pd.MultiIndex.from_frame(rows[["user", "item"]]).isin(
        [(row["user"], row["item"]) for row in tested.rows("predictions")]
    )
    untested = job(*flags, table("training", **rows[~is_test]), output="training")
    assert tested.record["shrinkage_search"] == untested.record["shrinkage_search"]
    best = min(tested.record["shrinkage_search"], key=lambda trial: trial["rmse"])
    model = ALSModel.load(str(tested.directory / "model"))
    assert model.shrinkage == tested.record["options"]["shrinkage"] == best["shrinkage"] != 5
    assert tuple(best.values()) in ALSModel.load(str(untested.directory / "model")).shrinkageTrials
    fixed = job(*flags, tmp_path / "all.parquet", "--reg-param", 0.1, output="fixed").record
    assert fixed["options"]["shrinkage"] == 5
    assert "shrinkage_search" not in fixed


def test_init_model_of_format_1_does_not_affect_held_out_metrics(job):
    flags = ["als", "--input", FORMAT_1 / "inputs/ratings.parquet", "--similar-items", 0]
    warm = job(*flags, "--test-fraction", 0.2, "--init-model", FORMAT_1 / "als").record
    cold = job(*flags, "--test-fraction", 0.2, "--rank", 3, output="cold").record
    assert (warm["options"]["rank"], warm["options"]["max_iter"], cold["options"]["max_iter"]) == (3, 3, 10)
    assert warm["metrics"] == cold["metrics"]
    for arguments, message in (
        (["als", "--rank", 4], "is 4, but is 3 in the initial model"),
        (["als", "--tune", "rank=3,4"], "--tune cannot vary --rank"),
        (["cf-svd"], "holds a model of the cf job"),
    ):
        assert message in job(*flags, "--init-model", FORMAT_1 / arguments[0], *arguments[1:], status=2).stderr


def test_tmall_defaults_match_tuned_implicit_and_updates_are_stable(job, data, table, tmp_path):
    events = pd.read_csv(data / "events/tmall-2013.csv.gz")
    users, items = (pd.factorize(events[name])[0] for name in ("user_id", "brand_id"))
    days = pd.to_datetime("2013-" + events.visit_datetime).to_numpy()
    is_past, is_training = days < np.datetime64("2013-07-31"), days < np.datetime64("2013-08-01")
    past, training, test = (
        table(name, user=users[mask], item=items[mask])
        for name, mask in (("past", is_past), ("training", is_training), ("test", ~is_training))
    )
    flags = ["als", "--implicit-prefs", "--similar-items", 0, "--input"]
    previous = job(*flags, past, "--init-model", tmp_path / "out")
    previous_shrinkage, previous_pairs = previous.record["options"]["shrinkage"], read_pairs(previous)
    full = job(*flags, training, "--test-input", test, output="full")
    updated = job(*flags, training, "--test-input", test, "--init-model", tmp_path / "out")
    assert updated.record["options"]["shrinkage"] == previous_shrinkage > 15
    assert updated.record["options"]["max_iter"] == 3
    assert updated.record["metrics"]["ndcg"] >= 0.99 * full.record["metrics"]["ndcg"]
    assert len(previous_pairs & read_pairs(updated)) > 0.9 * len(previous_pairs)

    seen, held_out = (
        sparse.csr_matrix((np.ones(mask.sum()), (users[mask], items[mask])), (users.max() + 1, items.max() + 1))
        for mask in (is_training, ~is_training)
    )
    relevant, confidences = (held_out > 0) > (seen > 0), seen.log1p()
    confidences.data = 1 + 3 * confidences.data / confidences.data.mean()
    known_users, peer_scores = np.flatnonzero(seen.getnnz(axis=1)), []
    for penalty in (10, 30, 60):
        peer = AlternatingLeastSquares(32, penalty, iterations=10, random_state=0, num_threads=1)
        peer.fit(confidences, show_progress=False)
        # As in the job, an unknown user gets the most popular items.
        lists = np.tile(np.argsort(-seen.getnnz(axis=0))[:10], (seen.shape[0], 1))
        lists[known_users] = peer.recommend(known_users, seen[known_users])[0]
        peer_scores.append(RankingTotals.from_predictions(lists, relevant, 10).metrics(seen.shape[1])["ndcg"])
    assert peer_scores[1] == max(peer_scores)
    assert full.record["metrics"]["ndcg"] >= 0.98 * peer_scores[1] > 1.1 * full.record["metrics"]["baseline_ndcg"]
