"""Large float64 fits make most passes in float32, and must still be exact in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import eigsh
from sklearn.metrics.pairwise import pairwise_kernels

from kpca import KernelPCA

ROW_COUNT = 6000
_rng = np.random.default_rng(0)
TABLE = _rng.normal(size=(ROW_COUNT, 20)) * np.linspace(1.5, 0.5, 20)
OUTLIERS = TABLE * np.where(np.arange(ROW_COUNT) % 50, 1, 8)[:, None]

CASES = {
    "rbf": (TABLE, 8, {"kernel": "rbf", "gamma": 0.05}),
    "indefinite": (TABLE, 5, {"kernel": "sigmoid", "gamma": 0.05}),
    "outliers": (OUTLIERS, 6, {"kernel": "poly", "gamma": 0.05, "degree": 7}),
    "eigenvalues too close for the bound": (TABLE, 5, {"kernel": "rbf", "gamma": 2.0}),
    "eigenvalues too far apart": (TABLE, 25, {"kernel": "rbf", "gamma": 1e-4}),
    "values too large": (1e9 * TABLE, 4, {"kernel": "poly", "gamma": 1.0, "coef0": 0}),
    "values too small": (1e-9 * TABLE, 4, {"kernel": "poly", "gamma": 1.0, "coef0": 0}),
}
# The other cases fall back to float64.
MIXED_CASES = {"rbf", "indefinite", "outliers"}


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
@pytest.mark.parametrize("name", CASES)
def test_true_residuals_are_within_those_reported(name):
    X, count, settings = CASES[name]
    model = KernelPCA(count, **settings).fit(X)
    parameters = {key: value for key, value in settings.items() if key != "kernel"}
    K = pairwise_kernels(X, metric=settings["kernel"], **parameters)
    K -= K.mean(axis=0)
    K -= K.mean(axis=1, keepdims=True)
    values, vectors, report = model.eigenvalues_, model.eigenvectors_, model.fit_report_
    residual = np.linalg.norm((K @ vectors - vectors * values) / values, axis=0).max()
    assert report.solver == "lanczos"
    assert report.precision == ("mixed" if name in MIXED_CASES else "float64")
    assert residual <= report.residual + 1e-11 and report.residual <= 1e-8
    expected = eigsh(K / values[0], count, which="LA", tol=1e-10, v0=TABLE[:, 0])[0]
    assert_allclose(values / values[0], expected[::-1], rtol=1e-9)


def test_training_rows_project_onto_their_scores():
    model = KernelPCA(8, kernel="rbf", gamma=0.05)
    assert_allclose(model.fit_transform(TABLE), model.transform(TABLE), rtol=0, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_iteration_stalled_by_rounding_continues_in_float64(dtype):
    X = TABLE[:, :1].astype(dtype)
    X[0] = 2e4
    model = KernelPCA(12, kernel="laplacian", gamma=0.03, standardize=True).fit(X)
    assert model.fit_report_.solver == "lanczos" and model.fit_report_.passes < 20
