"""Event weights, decay, history and the asymmetric similarity, against dense NumPy references."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from mlspark.distance.top_k import TopK
from mlspark.errors import InputError
from mlspark.recommendation import ALS, ItemCF, ItemCFModel
from mlspark.recommendation.data.events import DailyCounts, EventTypes
from mlspark.recommendation.data.parsing import parse_epoch_days
from mlspark.recommendation.knn.asymmetric import Exponents
from mlspark.recommendation.serving.history import merge_lists
from tests.recommendation import reference

USER_COUNT, ITEM_COUNT, ROW_COUNT = 30, 20, 300
EVENT_PARAMS = {
    "implicitPrefs": True,
    "eventCol": "type",
    "eventWeights": ["view=1", "cart=3", "buy=5"],
    "timeCol": "at",
    "halfLife": 20,
}
MORNING = datetime.datetime(2027, 1, 3, 8, 15, tzinfo=datetime.UTC)
SECONDS = int(MORNING.timestamp())


@pytest.mark.parametrize(
    "value",
    [
        MORNING,
        MORNING.replace(tzinfo=None),
        *(SECONDS * 1000**power for power in range(4)),
        *(float(SECONDS), Decimal(SECONDS), str(SECONDS * 1000), 202701030815, 20270103081500),
        *("2027-01-03 08:15:00", "2027-01-03T08:15:00.000Z", "2027-01-03T16:15:00+08:00", "2027/1/3 3:15 -0500"),
        *(" 2027.1.3 8:15 ", "2027年1月3日 8时15分", "2027-01-03 08:15:00 UTC"),
    ],
)
def test_times_convert_to_epoch_days(value):
    np.testing.assert_allclose(parse_epoch_days(pa.array([value, None])), [SECONDS / 86_400, np.nan], rtol=1e-12)


@pytest.mark.parametrize("value", [MORNING.date(), 20270103, "20270103", "2027-01-03", "2027/1/3", "2027年1月3日"])
def test_dates_convert_to_epoch_days(value):
    assert parse_epoch_days(pa.array([value])).tolist() == [SECONDS // 86_400]


@pytest.mark.parametrize("value", [17, 0, "6-4", "03/01/2027", "2027-02-30", 20271301, "9999-12-31", "", np.inf])
def test_ambiguous_and_placeholder_times_are_invalid(value):
    assert np.isnan(parse_epoch_days(pa.array([value]))).all()


def test_an_outlier_time_is_not_the_reference_time():
    days = np.linspace(20_000, 20_030.5, 500)
    assert DailyCounts.from_days(np.append(days, [23_000, np.nan])).find_latest_time() == 20_030.5
    assert DailyCounts.from_days(np.append(days, days + 365)).find_latest_time() == 20_395.5


@pytest.mark.parametrize(
    ("entries", "values"),
    [
        (["0=1", "10=5"], [0, 10]),
        (["0=1", "10=5"], [0.0, 10.0]),
        (["0=1", "10=5"], [Decimal("0.00"), Decimal("10.00")]),
        (["0=1", "10=5"], ["0", "10.0"]),
        (["false=1", "true=5"], [False, True]),
        (["view=1", "购买 = 5"], ["View ", "购买"]),
        (["view=1", "a=b=5"], [b"view", b"a=b"]),
    ],
)
def test_event_names_match_any_column_type(entries, values):
    assert EventTypes.parse(entries).find_indices(pa.array([*values, None])).tolist() == [0, 1, -1]


@pytest.mark.parametrize("entries", [["view"], ["view=high"], ["=1"], ["view=nan"], ["view=1e9"], ["1=1", "1.0=2"]])
def test_invalid_event_weights_are_refused(entries):
    with pytest.raises(InputError, match="eventWeights"):
        EventTypes.parse(entries)


def test_history_keeps_its_order_without_positive_model_scores():
    model = TopK(np.array([[-1, -2, -3]], np.float32), np.array([[4, 1, 5]]))
    history = TopK(np.array([[9, 1, -np.inf]], np.float32), np.array([[2, 4, -1]]))
    merged, is_history = merge_lists(model, history, 0.5)
    assert (merged.ids.tolist(), is_history.tolist()) == ([[2, 4, 1]], [[True, True, False]])


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    return {
        "user": np.arange(ROW_COUNT) % USER_COUNT,
        "item": random.integers(ITEM_COUNT, size=ROW_COUNT),
        "type": random.choice(["view", "cart", "buy"], ROW_COUNT, p=[0.6, 0.2, 0.2]),
        "at": SECONDS - random.integers(60 * 86_400, size=ROW_COUNT),
    }


def sum_events(log, values):
    sums = np.zeros((USER_COUNT, ITEM_COUNT))
    np.add.at(sums, (log["user"], log["item"]), values)
    return sums


def sum_decayed_weights(log, half_life, reference_time):
    weights = np.select([log["type"] == "cart", log["type"] == "buy"], [3, 5], 1)
    return sum_events(log, weights * 0.5 ** ((reference_time - log["at"]) / 86_400 / half_life))


def compute_asymmetric_similarity(strengths, exponent, damping=0.5, shrinkage=5):
    present = (strengths > 0).astype(float)
    products, shared = strengths.T @ (strengths / present.sum(axis=1, keepdims=True) ** damping), present.T @ present
    norms = products.diagonal()
    similarity = products / np.outer(norms**exponent, norms ** (1 - exponent)) * shared / (shared + shrinkage)
    return similarity * (1 - np.eye(len(norms)))


@pytest.mark.parametrize("broadcast_limit", [0, 100])
def test_saved_and_folded_in_lists_equal_the_dense_reference(spark, tmp_path, log, broadcast_limit):
    estimator = ItemCF(similarity="asymmetric", exponent=0.8, excludeEvents=["buy"], historyWeight=1.2, **EVENT_PARAMS)
    fitted = estimator.setBroadcastLimit(broadcast_limit).fit(reference.write_table(spark, tmp_path, **log))
    fitted.save(str(tmp_path / "model"))
    model = type(fitted).load(str(tmp_path / "model"))

    strengths = sum_decayed_weights(log, 20, log["at"].max())
    similarity, is_allowed = compute_asymmetric_similarity(strengths, 0.8), sum_events(log, log["type"] == "buy") == 0
    scores = strengths @ similarity * is_allowed
    history = sum_decayed_weights(log, 14, log["at"].max()) * (strengths > 0).sum(axis=0) ** 0.15 * is_allowed
    model_priority = scores / scores.max(axis=1, keepdims=True)
    history_priority = 1.2 * np.sqrt(history / history.max(axis=1, keepdims=True))
    expected_items = np.argsort(-np.maximum(model_priority, history_priority))[:, :5]

    new_users = reference.write_table(spark, tmp_path, **log | {"user": log["user"] + USER_COUNT})
    for source, query in (("model", {}), ("folded_in", {"ratings": new_users})):
        rows = model.recommend(5, explain=True, **query).collect()
        assert len(rows) == 5 * USER_COUNT
        assert {row.source for row in rows} == {source, "history"}
        for row in rows:
            user, item = row.user % USER_COUNT, row.item
            expected = (source, scores[user, item], np.argmax(strengths[user] * similarity[:, item]))
            if history_priority[user, item] >= model_priority[user, item]:
                expected = ("history", history[user, item], item)
            assert item == expected_items[user, row["rank"] - 1]
            assert (row.source, row.score, row.because) == (
                expected[0],
                pytest.approx(expected[1], rel=1e-4),
                expected[2],
            )
    with pytest.raises(InputError, match="differs from its value in training"):
        model.setExcludeEvents(["cart"]).recommend(5)


def test_chosen_exponents_equal_the_dense_reference_after_loading(spark, tmp_path, log, monkeypatch):
    monkeypatch.setattr("mlspark.recommendation.knn.estimators.choose_exponents", lambda *_: Exponents(1.0, 0.625))
    estimator = ItemCF(similarity="asymmetric", activityDamping=0, referenceTime="2027-01-13 08:15", **EVENT_PARAMS)
    estimator.fit(reference.write_table(spark, tmp_path, **log)).save(str(tmp_path / "model"))
    model, strengths = ItemCFModel.load(str(tmp_path / "model")), sum_decayed_weights(log, 20, SECONDS + 864_000)
    similar = np.zeros((ITEM_COUNT, ITEM_COUNT))
    for row in model.similarItems(ITEM_COUNT).collect():
        similar[row.item, row.similar] = row.score
    np.testing.assert_allclose(similar, compute_asymmetric_similarity(strengths, 1, 0), rtol=1e-4)
    np.testing.assert_allclose(
        reference.predict_matrix(spark, tmp_path, model, strengths.shape),
        strengths @ compute_asymmetric_similarity(strengths, 0.625, 0),
        rtol=1e-4,
    )


def test_metrics_of_one_event_type_and_the_history_baseline(spark, tmp_path, log):
    is_training = log["at"] < SECONDS - 15 * 86_400
    training, test = ({name: values[rows] for name, values in log.items()} for rows in (is_training, ~is_training))
    model = ALS(rank=2, maxIter=1, historyWeight=4, **EVENT_PARAMS).fit(
        reference.write_table(spark, tmp_path, **training)
    )
    metrics = model.evaluate(reference.write_table(spark, tmp_path, **test), 2, relevantEvents=["buy"])
    is_relevant = sum_events(test, test["type"] == "buy") > 0
    top_items = np.argsort(-sum_decayed_weights(training, 14, SECONDS))[:, :2]
    expected = np.take_along_axis(is_relevant, top_items, 1)[is_relevant.any(axis=1)].mean()
    assert metrics["history_precision"] == pytest.approx(expected)
    assert expected > 0
