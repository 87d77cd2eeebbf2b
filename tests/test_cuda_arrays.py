"""Input in GPU memory is read in place, and results come back in the input's library."""

import gc
import os
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import kpca
from cuda_support import IS_EMULATOR, DriverArray, MockCupyArray, make_table
from kpca import PCA, KernelPCA
from reference import assert_same_columns

pytestmark = [
    pytest.mark.usefixtures("cuda_driver"),
    pytest.mark.filterwarnings("ignore::kpca.FitWarning"),
]

# By default JAX reserves three quarters of the device's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

X = make_table(67, 5)
ESTIMATORS = [
    PCA(3, standardize=True),
    KernelPCA(3),
    KernelPCA(3, kernel="rbf", gamma="median", standardize=True),
    KernelPCA(3, kernel="chi2", n_landmarks=30),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


def import_gpu_library(name):
    if IS_EMULATOR:
        pytest.skip(f"{name} needs a real GPU")
    return pytest.importorskip(name)


@pytest.fixture
def torch():
    module = import_gpu_library("torch")
    if not module.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    return module


@pytest.fixture
def cupy():
    return import_gpu_library("cupy")


@pytest.fixture
def jax():
    module = import_gpu_library("jax")
    if module.default_backend() != "gpu":
        pytest.skip("this build of JAX has no CUDA")
    return module


class Library:
    """Conversions between NumPy and one library's arrays on the GPU."""

    def __init__(self, upload, download):
        self.upload, self._download = upload, download

    def download(self, array):
        """Return the values of `array`, which must be of this library and on the GPU."""
        assert type(array) is type(self.upload(X[:1]))
        assert array.__cuda_array_interface__["data"][0]
        return self._download(array)


@pytest.fixture(params=["mock", "torch", "cupy", "jax"])
def library(request, monkeypatch):
    if request.param == "mock":
        module = SimpleNamespace(ndarray=MockCupyArray, array=MockCupyArray)
        monkeypatch.setitem(sys.modules, "cupy", module)
        yield Library(MockCupyArray, MockCupyArray.get)
        return
    module = request.getfixturevalue(request.param)
    if request.param == "torch":
        yield Library(lambda X: module.tensor(X, device="cuda"), lambda array: array.cpu().numpy())
    elif request.param == "cupy":
        yield Library(module.asarray, module.asnumpy)
    else:
        with module.enable_x64(True):
            yield Library(module.numpy.asarray, np.asarray)


@each_estimator
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float32, 1e-3)])
def test_results_have_the_library_and_dtype_of_the_input(library, estimator, dtype, tolerance):
    rows, model, expected = X.astype(dtype), clone(estimator), clone(estimator)
    scores = expected.fit_transform(rows)
    calls = {"fit_transform": rows, "transform": rows, "reconstruction_error": rows}
    calls |= {"denoise": rows[:5], "inverse_transform": scores[:5]}
    for name, values in calls.items():
        actual = library.download(getattr(model, name)(library.upload(values)))
        assert actual.dtype == dtype, name
        assert_allclose(actual, getattr(expected, name)(values), atol=tolerance, err_msg=name)
    assert (model.device, model.fit_report_.device) == ("cpu", "cuda:0")
    assert model.explained_variance_.dtype == dtype
    assert type(model.transform(rows)) is np.ndarray


@pytest.mark.parametrize(
    ("dtype", "result_dtype"),
    [(np.float16, np.float32), (np.int32, np.float64), (np.uint8, np.float64), (bool, np.float64)],
)
def test_other_dtypes_are_converted(library, dtype, result_dtype):
    rows = (2 * X).round().astype(dtype)
    actual = library.download(PCA(2).fit_transform(library.upload(rows)))
    assert actual.dtype == result_dtype
    assert_same_columns(actual, PCA(2).fit_transform(rows.astype(float)), 1e-5)


def test_scores_outlive_their_model_and_later_calls(library):
    model = PCA(3).fit(X)
    expected, scores = model.transform(X), model.transform(library.upload(X))
    del model
    gc.collect()
    PCA(3).fit_transform(library.upload(-3 * X))
    assert_same_columns(library.download(scores), expected)


def test_no_components_give_an_empty_array(library):
    assert tuple(PCA(0).fit_transform(library.upload(X)).shape) == (len(X), 0)


def test_training_rows_are_kept_and_pickled_as_numpy(library):
    estimator = KernelPCA(2, kernel="rbf", fit_inverse_transform=True)
    model, expected = clone(estimator).fit(library.upload(X)), clone(estimator).fit(X)
    pickled = pickle.dumps(model)
    assert b"DeviceTable" not in pickled
    for actual in model, pickle.loads(pickled):
        assert type(actual.X_fit_) is np.ndarray
        assert_array_equal(actual.X_fit_, X)
        for name in "eigenvectors_", "dual_coef_", "feature_importances_":
            assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-8)


@pytest.mark.parametrize(("kernel", "rows"), [(np.dot, X[:20]), ("precomputed", X @ X.T)], ids=type)
def test_kernels_that_run_on_the_cpu(library, kernel, rows):
    model, array = KernelPCA(2, kernel=kernel), library.upload(rows)
    expected = clone(model).fit_transform(rows)
    assert_same_columns(library.download(model.fit_transform(array)), expected)
    assert_same_columns(library.download(model.transform(array)), expected)
    assert model.fit_report_.device == "cpu"


@pytest.mark.parametrize(
    ("estimator", "methods"),
    [
        (PCA(2), ["score_samples"]),
        (kpca.IncrementalPCA(2), ["transform"]),
        (make_pipeline(kpca.StandardScaler(), KernelPCA(2, kernel="rbf")), ["transform"]),
        (kpca.NoveltyDetector(PCA(2)), ["predict", "decision_function", "contributions"]),
        (kpca.NoveltyDetector(PCA(2), lags=1), ["score_samples", "contributions"]),
        (kpca.LogisticRegression(), ["decision_function", "predict_proba", "predict_log_proba"]),
        (kpca.ComponentClassifier(PCA(2)), ["predict_proba"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_estimators(library, estimator, methods):
    y = (X[:, 0] > 1.5).astype(np.int32)
    array, labels = library.upload(X), library.upload(y)
    model, expected = clone(estimator).fit(array, labels), clone(estimator).fit(X, y)
    for name in methods:
        actual = library.download(getattr(model, name)(array))
        assert_allclose(actual, getattr(expected, name)(X), atol=1e-6, err_msg=name)
    if hasattr(model, "score"):
        assert model.score(array, labels) == pytest.approx(expected.score(X, y))


@each_estimator
def test_set_output_gives_a_frame(library, estimator):
    pytest.importorskip("pandas")
    model, expected = clone(estimator).set_output(transform="pandas"), clone(estimator).fit(X)
    for method in model.fit_transform, model.transform:
        frame = method(library.upload(X))
        assert list(frame.columns) == list(expected.get_feature_names_out())
        assert_same_columns(frame.to_numpy(), expected.transform(X))


@each_estimator
def test_invalid_arrays_are_rejected(library, estimator):
    model, with_nan = clone(estimator).fit(X), X.copy()
    with_nan[41, 3] = np.nan
    for rows, message in [
        (X[0], "two dimensions"),
        (X.astype(complex), "float32 or float64, not complex128"),
        (with_nan, "NaN at row 41, column 3"),
    ]:
        for method in model.fit, model.transform:
            with pytest.raises(ValueError, match=message):
                method(library.upload(rows))
    with pytest.raises(ValueError, match=r"X has 4 features, but .* is expecting 5"):
        model.transform(library.upload(X[:, :4].copy()))


VIEWS = {
    "transposed": (X.T, lambda values: values.T),
    "sliced": (make_table(140, 17), lambda values: values[3::2, 1:16:3]),
    "reversed": (X, lambda values: values[::-1, ::-1]),
    "broadcast": (X, lambda values: np.broadcast_to(values[:, :1], (len(X), 4))),
}


class TestUnknownLibrary:
    @each_estimator
    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    @pytest.mark.parametrize("name", VIEWS)
    def test_strided_view_gives_numpy_results(self, name, dtype, estimator):
        values, select_view = VIEWS[name]
        array, rows = DriverArray(values.astype(dtype), select_view), select_view(values)
        model = clone(estimator).set_params(n_components=1)
        expected = clone(model).fit_transform(rows.astype(dtype))
        for scores in model.fit_transform(array), model.transform(array):
            assert (type(scores), scores.dtype) == (np.ndarray, dtype)
            assert_same_columns(scores, expected, 1e-4)

    def test_iterative_fit_equals_that_of_host_rows(self):
        rows, model = make_table(331, 5), KernelPCA(2, kernel="rbf", device="cuda")
        assert_same_columns(model.fit_transform(DriverArray(rows)), model.fit_transform(rows), 1e-7)

    @each_estimator
    def test_model_does_not_depend_on_the_input_after_the_fit(self, estimator):
        array = DriverArray(X)
        model = clone(estimator).set_params(device="cuda").fit(array)
        array.overwrite(np.nan)
        assert_same_columns(model.transform(X), clone(estimator).fit_transform(X))
        assert_array_equal(getattr(model, "X_fit_", X), X)

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"typestr": "<i8"}, "float32 or float64, not int64"),
            ({"shape": (0, 5)}, r"not the shape \(0, 5\)"),
            ({"mask": object()}, "must not have a mask"),
            ({"strides": (36, 4)}, "not multiples of its 8-byte elements"),
            ({"data": (X.ctypes.data, False)}, "not in a GPU's memory"),
        ],
    )
    def test_invalid_interface_is_rejected(self, changes, message):
        array = DriverArray(X)
        array.__cuda_array_interface__ |= changes
        with pytest.raises(ValueError, match=message):
            PCA(2).fit(array)


class TestRealLibraries:
    def test_torch_tensor_with_a_gradient_and_strides(self, torch):
        tensor = torch.tensor(X.T.copy(), device="cuda", requires_grad=True).T[1::2]
        scores = KernelPCA(2, kernel="rbf").fit_transform(tensor)
        assert scores.device == tensor.device and not scores.requires_grad
        assert_same_columns(scores.cpu().numpy(), KernelPCA(2, kernel="rbf").fit_transform(X[1::2]))

    def test_torch_bfloat16(self, torch):
        tensor = torch.tensor(X, device="cuda").bfloat16()
        scores = PCA(2).fit_transform(tensor)
        assert scores.dtype == torch.float32
        expected = PCA(2).fit_transform(tensor.double().cpu().numpy())
        assert_same_columns(scores.cpu().numpy(), expected, 1e-5)

    def test_torch_work_on_another_stream_is_awaited(self, torch):
        model, source = PCA(2).fit(X), torch.tensor(X, device="cuda")
        tensor = torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            scores = model.transform(tensor.copy_(source)).cpu()
        assert_same_columns(scores.numpy(), model.transform(X))

    def test_torch_input_is_not_copied_or_changed(self, torch):
        tensor = torch.randn(100_000, 50, device="cuda")
        original = tensor.clone()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        PCA(2, device=tensor.device).fit_transform(tensor)
        assert torch.cuda.max_memory_allocated() - before < tensor.nbytes / 4
        assert torch.equal(tensor, original)

    def test_cupy_negative_strides(self, cupy):
        scores = PCA(2).fit_transform(cupy.asarray(X)[::-2, ::-1])
        assert_same_columns(scores.get(), PCA(2).fit_transform(X[::-2, ::-1]))

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
    def test_jax_without_x64(self, jax, dtype):
        array = (10 * jax.numpy.asarray(X)).astype(dtype)
        model = KernelPCA(2, kernel="rbf", gamma="median")
        expected = clone(model).fit_transform(np.asarray(array).astype(float))
        for scores in model.fit_transform(array), model.transform(array):
            assert scores.dtype == np.float32 and scores.devices() == array.devices()
            assert_same_columns(np.asarray(scores), expected, 1e-4)
