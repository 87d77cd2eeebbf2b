"""Masked arrays and xarray's arrays at each entry point."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kpca
from kpca import PCA, IncrementalPCA, KernelPCA, StandardScaler, _tables

pytestmark = pytest.mark.filterwarnings("ignore::kpca.FitWarning")

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.arange(60) % 2
MASKED = np.ma.array(X, mask=np.zeros(X.shape, bool))
MASKED[7, 1] = np.ma.masked
CELL_ERROR = "NaN at row 7, column 1"
REDUCERS = [
    PCA(3),
    IncrementalPCA(3),
    KernelPCA(3),
    KernelPCA(3, kernel="rbf"),
    KernelPCA(3, kernel="rbf", n_landmarks=20),
]
PREDICTORS = [kpca.LogisticRegression(), kpca.ComponentClassifier(), kpca.NoveltyDetector()]


@pytest.fixture(autouse=True)
def local_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_tables, "_MAX_CONVERTED_VALUES", 1)
    monkeypatch.setattr(_tables, "_CHUNK_VALUE_COUNT", 30)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize("wrap", [np.ma.asarray, list, lambda rows: da.from_array(rows, (2, 1))])
def test_scaler_skips_masked_cells(dtype, wrap):
    rows = np.ma.masked_equal(np.array([[1, 10], [2, -9999], [3, 20], [4, 30]], dtype), -9999)
    model = StandardScaler().fit(wrap(rows))
    assert_allclose(model.mean_, [2.5, 20])
    for method in (model.transform, model.inverse_transform):
        result = np.asarray(method(wrap(rows)))
        assert_array_equal(np.isnan(result), rows.mask)
        assert result.dtype == ("f4" if dtype == "f4" else "f8")
    assert rows.data[1, 1] == -9999


@pytest.mark.parametrize("estimator", REDUCERS + PREDICTORS, ids=repr)
def test_each_method_names_the_masked_cell(estimator):
    model = clone(estimator).fit(X, Y)
    for name in ["fit", "fit_transform", "partial_fit"]:
        if hasattr(model, name):
            with pytest.raises(ValueError, match=CELL_ERROR):
                getattr(model, name)(MASKED, Y)
    for name in ["transform", "inverse_transform", "denoise", "reconstruction_error", "predict"]:
        if hasattr(model, name):
            with pytest.raises(ValueError, match=CELL_ERROR):
                getattr(model, name)(MASKED)


def test_functions_and_dask_fits_name_the_masked_cell():
    with pytest.raises(ValueError, match=CELL_ERROR):
        kpca.polynomial_features(MASKED, 2)
    with pytest.raises(ValueError, match=CELL_ERROR):
        kpca.tune(MASKED)
    with pytest.raises(ValueError, match=CELL_ERROR):
        PCA().fit(da.from_array(MASKED, (20, 3)))


def test_masked_labels_weights_and_counts_are_rejected():
    vector = np.ma.array(Y, mask=np.arange(60) == 5)
    calls = [
        ("y", lambda: kpca.LogisticRegression().fit(X, vector)),
        ("y", lambda: kpca.LogisticRegression().fit(X, list(vector))),
        ("y", lambda: kpca.LogisticRegression().fit(X, Y).score(X, vector)),
        ("y", lambda: kpca.tune(X, vector)),
        ("sample_weight", lambda: kpca.LogisticRegression().fit(X, Y).score(X, Y, vector)),
        ("sample_weight", lambda: StandardScaler().fit(X, sample_weight=vector)),
        ("x", lambda: kpca.bincount(vector)),
        ("weights", lambda: kpca.bincount(Y, vector)),
        ("x", lambda: kpca.counting_sort(vector)),
    ]
    for name, call in calls:
        with pytest.raises(ValueError, match=f"^{name} is masked at index 5"):
            call()


def test_plots_read_masked_values_as_missing():
    from kpca.plot._points import Groups, as_table

    assert_array_equal(np.isnan(as_table(MASKED, "Z")), MASKED.mask)
    labels = np.ma.array(["a", "b", "b"], mask=[False, False, True])
    assert len(set(Groups(labels, 3).codes)) == 3


@pytest.mark.parametrize("wrap", [np.ma.array, xr.DataArray])
def test_wrapper_without_masked_cells_is_not_copied(wrap):
    assert np.shares_memory(_tables.as_table(wrap(X)), X)


@pytest.mark.usefixtures("small_chunks")
def test_large_wrappers_are_converted_in_chunks():
    integers = xr.DataArray((100 * X).astype(int))
    assert _tables.is_streamed(MASKED) and _tables.is_streamed(integers)
    expected = StandardScaler().fit_transform(MASKED.filled(np.nan))
    assert_allclose(StandardScaler().fit_transform(MASKED), expected)
    with pytest.raises(ValueError, match=CELL_ERROR):
        PCA().fit(MASKED)
    for estimator in (PCA(), IncrementalPCA(), StandardScaler()):
        expected = estimator.fit_transform(integers.data.astype(float))
        assert_allclose(estimator.fit_transform(integers), expected, atol=1e-9)


@pytest.mark.parametrize("estimator", [*REDUCERS, StandardScaler()], ids=repr)
def test_xarray_equals_its_numpy_array(estimator):
    model, expected = clone(estimator), clone(estimator).fit(X)
    scores = model.fit_transform(xr.DataArray(X))
    assert type(scores) is np.ndarray
    assert_allclose(scores, expected.transform(X), atol=1e-9)
    assert_array_equal(model.transform(xr.DataArray(X)), expected.transform(X))
    restored = model.inverse_transform(xr.DataArray(scores))
    assert_array_equal(restored, expected.inverse_transform(scores))


def test_xarray_labels_and_weights():
    model = kpca.LogisticRegression().fit(xr.DataArray(X), xr.DataArray(Y))
    assert_array_equal(model.coef_, kpca.LogisticRegression().fit(X, Y).coef_)
    scaler = StandardScaler().fit(xr.DataArray(X), sample_weight=xr.DataArray(Y))
    assert_allclose(scaler.mean_, X[Y == 1].mean(0))


@pytest.mark.parametrize("estimator", [PCA(3), KernelPCA(3), StandardScaler()], ids=repr)
def test_xarray_of_dask_stays_lazy(estimator):
    scores = clone(estimator).fit_transform(xr.DataArray(da.from_array(X, (25, 2))))
    assert isinstance(scores, da.Array)
    assert_allclose(scores.compute(), clone(estimator).fit_transform(X), atol=1e-9)
