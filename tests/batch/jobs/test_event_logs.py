"""`als` and `cf` on event logs."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.recommendation.reference import group_lists

LOG = """user,item,type,dt
ann,tea,view,2027-01-01
ann,tea,buy,2027-01-02
ann,milk,view,2027-01-03
bo,tea,view,2027-01-03
bo,rice,cart,2027-01-01
bo,milk,view,2027-01-02
bo,milk,分享,2027-01-02
bo,milk,,2027-01-02
"""
EVENT_FLAGS = ["--event-col", "type", "--event-weights", "view=1,cart=3,buy=5", "--time-col", "dt"]


def test_only_bought_items_are_excluded_and_predict_reads_the_log_alike(job, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    (tmp_path / "new.csv").write_text(LOG.replace("ann", "cy").replace("bo", "di").replace("type", "action"))
    flags = [*EVENT_FLAGS, "--half-life", 7, "--exclude-events", "buy", "--explain", "--max-rejected", 0.5]
    trained = job("cf", "--input", tmp_path / "log.csv", *flags, "--date", "2027-01-03", "--window", 3, report=True)
    assert {row["reason"] for row in trained.rows("rejected")} == {
        "the event '分享' has no weight",
        "the event is null",
    }
    assert group_lists(trained.rows("recommendations")) == {"ann": ["milk", "rice"], "bo": ["rice", "tea", "milk"]}
    milk = next(row for row in trained.rows("recommendations") if row["user"] == "ann")
    assert (milk["source"], milk["score"]) == ("history", pytest.approx(0.5 ** (1 / 14) * 2**0.15))

    flags = ["--input", tmp_path / "new.csv", "--event-col", "action", "--max-rejected", 0.5]
    predicted = job("predict", "--model", trained.directory, *flags, output="new")
    assert predicted.record["rows"]["rejected"] == 2
    for column in ("item", "score", "because"):
        old, new = (group_lists(run.rows("recommendations"), value_column=column) for run in (trained, predicted))
        assert (new["cy"], new["di"]) == (old["ann"], old["bo"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["als", "--event-col", "type"], "--event-weights"),
        (["als", "--half-life", 7], "--time-col"),
        (["als", *EVENT_FLAGS, "--exclude-events", "bought"], "'bought'"),
        (["als", *EVENT_FLAGS, "--relevant-events", "bought"], "'bought'"),
        (["als", *EVENT_FLAGS, "--exclude-events", "buy", "--no-exclude-seen"], "mutually exclusive"),
        (["als", *EVENT_FLAGS, "--history-weight", 2], "--no-exclude-seen"),
        (["cf", "--exponent", 1], "--similarity asymmetric"),
        (["cf", "--method", "user", "--explain"], "--explain does not apply"),
    ],
)
def test_contradictory_flags_exit_with_status_2(job, arguments, message):
    assert message in job(*arguments, "--input", "sample:ratings", status=2).stderr


def write_time_split(directory, log, start, cutoff, end):
    training, test = log[(log.dt >= start) & (log.dt < cutoff)], log[(log.dt >= cutoff) & (log.dt < end)]
    training.to_parquet(directory / "train.parquet", index=False)
    test.to_parquet(directory / "test.parquet", index=False)
    return training, test


def score_tmall(job, data, directory, name, cutoff, end, *flags):
    log = pd.read_csv(data / "events/tmall-2013.csv.gz").set_axis(["user", "item", "type", "dt"], axis=1)
    write_time_split(directory, log.assign(dt=pd.to_datetime("2013-" + log.dt).astype(str)), "2013", cutoff, end)
    inputs = ["--input", directory / "train.parquet", "--test-input", directory / "test.parquet"]
    events = ["--event-col", "type", "--event-weights", "0=1,1=5,2=2,3=3", "--time-col", "dt"]
    return job(name, *inputs, *events, "--similar-items", 0, *flags).record["metrics"]


def test_cf_beats_popularity_on_new_items_and_history_on_purchases(job, data, tmp_path):
    split = (job, data, tmp_path, "cf", "2013-08-01", "2013-08-16")
    new_items, purchases = score_tmall(*split), score_tmall(*split, "--no-exclude-seen", "--relevant-events", 1)
    assert new_items["ndcg"] > new_items["baseline_ndcg"] == pytest.approx(0.043, abs=0.002)
    assert purchases["ndcg"] > purchases["history_ndcg"] == pytest.approx(0.097, abs=0.003)


def score_retail(job, data, directory, start, cutoff, end):
    """Return the precision@5 of `similar_items` and of the co-occurrence count, with equal weight per basket."""
    lines = pd.read_csv(data / "events/online-retail.csv.gz", usecols=[0, 1, 3, 4], dtype={0: str, 1: str})
    lines = lines[lines.Quantity > 0].drop(columns="Quantity").set_axis(["user", "item", "dt"], axis=1)
    lines["item"] = pd.factorize(lines.item)[0]
    shape, parts = (len(lines), lines.item.max() + 1), write_time_split(directory, lines, start, cutoff, end)
    training, test = (
        (sparse.csr_array((np.ones(len(part)), (pd.factorize(part.user)[0], part.item)), shape) > 0).astype(np.float32)
        for part in parts
    )
    test = test[test.sum(axis=1) > 1]
    hits, counts = (test.T @ (test / test.sum(axis=1)[:, None])).toarray(), (training.T @ training).toarray()
    np.fill_diagonal(counts, -1)
    result = job("cf", "--input", directory / "train.parquet", "--implicit-prefs", "--similar-items", 5)
    similar = pd.DataFrame(result.rows("similar_items"))
    count_hits = np.take_along_axis(hits, np.argpartition(-counts, 5)[:, :5], 1)
    return hits[similar.item, similar.similar].sum() / 5 / test.shape[0], count_hits.sum() / 5 / test.shape[0]


def test_similar_items_beat_the_co_occurrence_count(job, data, tmp_path):
    actual, baseline = score_retail(job, data, tmp_path, "2011-10-31", "2011-11-30", "2012")
    assert actual > baseline == pytest.approx(0.191, abs=0.003)
