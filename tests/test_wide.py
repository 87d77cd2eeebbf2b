"""Tables with thousands of columns, which use other product kernels and cached packed axes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition

from kpca import PCA, KernelPCA
from reference import assert_same_columns

rng = np.random.default_rng(0)
DECAYING = rng.normal(size=(1100, 60)) * 0.8 ** np.arange(60) @ rng.normal(size=(60, 1200))
DECAYING += 1e-3 * rng.normal(size=DECAYING.shape)
WIDE = DECAYING[:330] + rng.normal(size=(330, 1200)) + 1


@pytest.mark.filterwarnings("ignore:the kernel is indefinite")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-3)])
@pytest.mark.parametrize("count", [3, 60])
@pytest.mark.parametrize(
    "kernel", [{"kernel": "rbf"}, {"kernel": "poly"}, {"kernel": "sigmoid", "coef0": -1}]
)
def test_few_wide_rows_match_the_dense_reference(kernel, count, dtype, tolerance):
    rows = WIDE.astype(dtype)
    peer = decomposition.KernelPCA(count, eigen_solver="dense", **kernel).fit(rows.astype(float))
    model = KernelPCA(count, **kernel)
    expected = peer.transform(rows.astype(float))
    assert_same_columns(model.fit_transform(rows), expected, tolerance, up_to_sign=True)
    assert_same_columns(model.transform(rows), expected, tolerance, up_to_sign=True)


def test_wide_clusters_far_apart_keep_within_cluster_distances():
    sides = np.where(np.arange(len(WIDE)) % 2, 1.0, -1.0)[:, None]
    near, far = (KernelPCA(4, kernel="rbf").fit(WIDE + sides * gap) for gap in (2**4, 2**20))
    assert_allclose(far.eigenvalues_, near.eigenvalues_, rtol=1e-8)


def test_iterative_solver_is_selected_for_a_decaying_spectrum_only():
    for rows, solver in (DECAYING, "lanczos"), (rng.normal(size=(1100, 3000)), "gram"):
        model, peer = PCA(16).fit(rows), decomposition.PCA(16, svd_solver="full").fit(rows)
        assert model.fit_report_.solver == solver
        assert_allclose(model.components_, peer.components_, atol=1e-7)


def test_nan_is_reported_by_its_row_in_the_table_and_not_in_a_sample():
    rows = DECAYING.copy()
    rows[500:, 7] = np.nan
    with pytest.raises(ValueError, match=r"row 500\b"):
        PCA(16).fit(rows)


def test_near_null_axes_of_a_wide_table_stay_orthogonal():
    rows = WIDE.copy()
    rows[-20:] = rows[:20] + 1e-5 * rng.normal(size=(20, 1200))
    axes = PCA().fit(rows).components_
    assert_allclose(axes @ axes.T, np.eye(len(rows)), atol=1e-11)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("count", [57, 64])
def test_one_model_maps_any_number_of_rows_in_either_precision(count, whiten):
    model = PCA(count, whiten=whiten).fit(WIDE)
    size = np.sqrt(model.explained_variance_) if whiten else 1
    for rows in (DECAYING[:length] for length in (1, 32, 33, 400, 600)):
        scores = (rows - model.mean_) @ model.components_.T / size
        reconstructed = scores * size @ model.components_ + model.mean_
        for dtype, tolerance in (np.float32, 1e-4), (np.float64, 1e-11):
            assert_allclose(model.transform(rows.astype(dtype)), scores, atol=tolerance)
            assert_allclose(
                model.inverse_transform(scores.astype(dtype)), reconstructed, atol=tolerance
            )
