import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from mlspark.engine.local_blocks import LocalBlocks
from mlspark.feature import PCA, Scaler
from mlspark.numeric.matrices import to_dense
from mlspark.preprocessing.scale_fitting import choose_scaling, fit_scaling
from tests.clustering.tables import create_partitioned_frame

METHODS = pytest.mark.parametrize("method", ["log", "quantile"])


def create_blocks(rows, partition_count=1):
    partitions = np.array_split(np.arange(rows.shape[0]), partition_count)
    return LocalBlocks.from_values([(rows[indices], np.ones(len(indices))) for indices in partitions])


def generate_rows(row_count, seed=0):
    """Return a heavy-tailed column, one with zeros and ties, one of both signs, and a constant one."""
    random = np.random.default_rng(seed)
    columns = random.lognormal(3, 2, row_count), random.poisson(1, row_count), random.standard_t(2, row_count)
    return np.column_stack([*columns, np.full(row_count, 7.0)])


def compute_reference(method, training, queries):
    if method == "quantile":
        return QuantileTransformer().fit(training).transform(queries)
    training, queries = (np.sign(rows) * np.log1p(abs(rows)) for rows in (training, queries))
    return StandardScaler().fit(training).transform(queries)


@METHODS
@pytest.mark.parametrize("partition_count", [1, 7])
def test_scaling_matches_scikit_learn_and_inverts(method, partition_count):
    training, queries = generate_rows(3000), generate_rows(500, seed=1) * [10, 1, 1, 1]
    scaling = fit_scaling(create_blocks(training, partition_count), method, 4, is_packed=False)
    np.testing.assert_allclose(scaling.apply(queries), compute_reference(method, training, queries), atol=1e-9)
    np.testing.assert_allclose(scaling.invert(scaling.apply(training)), training, atol=1e-8)


def test_sampled_quantiles_do_not_depend_on_partitioning():
    rows = generate_rows(60_000)
    first, second = (fit_scaling(create_blocks(rows, count), "quantile", 4, False).apply(rows) for count in (1, 5))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first[:, 0], rows[:, 0].argsort().argsort() / len(rows), atol=0.01)


@METHODS
def test_sparse_rows_stay_sparse_and_differ_from_dense_ones_by_a_shift(method):
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 200)) * (random.random((300, 200)) < 0.01)
    scaling = fit_scaling(create_blocks(sparse.csr_array(rows), 3), method, 200, is_packed=True)
    scaled = scaling.apply(sparse.csr_array(rows))
    assert scaled.nnz == np.count_nonzero(rows)
    dense_scaling = fit_scaling(create_blocks(rows), method, 200, is_packed=False)
    expected = dense_scaling.apply(rows) - dense_scaling.apply(np.zeros((1, 200)))
    np.testing.assert_allclose(to_dense(scaled), expected, atol=1e-9)
    np.testing.assert_allclose(scaling.invert(to_dense(scaled)), rows, atol=1e-9)


def test_automatic_scaling_is_independent_of_the_units_of_heavy_tailed_columns():
    rows, names = generate_rows(2000), ["spend", "orders", "profit", "year"]
    scaling = choose_scaling(create_blocks(rows), names)
    assert (scaling.transform.units > 0).tolist() == [True, False, False, False]
    np.testing.assert_allclose(choose_scaling(create_blocks(rows / 1e4), names).apply(rows / 1e4), scaling.apply(rows))


@pytest.mark.parametrize(
    ("names", "mean", "deviations", "is_scaled"),
    [
        (["age", "income"], [40, 5e4], [10, 1e4], True),
        (["_c0", "_c1"], [40, 5e4], [10, 1e4], True),
        (["_c0", "_c1"], [500, 40], [120, 10], False),
        (["width", "height"], [40, 50], [10, 3], False),
        (["pickup_lon", "pickup_lat"], [116, 40], [2, 0.1], False),
        (["pc1", "pc2"], [0, 0], [30, 1], False),
    ],
)
def test_automatic_scaling_keeps_columns_that_share_a_unit(names, mean, deviations, is_scaled):
    rows = np.random.default_rng(0).normal(mean, deviations, (500, 2))
    assert (choose_scaling(create_blocks(rows), names) is not None) == is_scaled


@METHODS
def test_models_keep_their_scaling_through_save_and_load(spark, tmp_path, method):
    rows = generate_rows(40)
    frame = create_partitioned_frame(spark, rows[:7], rows[7:])
    scaler, pca = Scaler(method=method).fit(frame), PCA(k=3, scale=method, centered=True).fit(frame)
    scaler.save(str(tmp_path / "scaler"))
    pca.save(str(tmp_path / "pca"))
    scaler, pca = type(scaler).load(str(tmp_path / "scaler")), type(pca).load(str(tmp_path / "pca"))
    results = pca.reconstruct(pca.transform(scaler.transform(frame))).collect()
    expected = compute_reference(method, rows, rows)
    np.testing.assert_allclose([row.scaled for row in results], expected, atol=1e-9)
    scores = (expected - expected.mean(axis=0)) @ pca.pc.toArray()
    np.testing.assert_allclose([row.scores for row in results], scores, atol=1e-9)
    np.testing.assert_allclose([row.reconstructed for row in results], rows, atol=1e-6)
