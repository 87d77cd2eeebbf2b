"""Estimators that skl2onnx exports give the same results in onnxruntime."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skl2onnx import to_onnx
from sklearn import linear_model, preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union

import kpca
from kpca import PCA, KernelPCA, LogisticRegression, StandardScaler, _native

pytestmark = pytest.mark.filterwarnings("ignore::kpca.FitWarning")

rng = np.random.RandomState(0)
X, NEW = (rng.rand(count, 4) * [4, 3, 2, 1] for count in (120, 25))
CODES = np.digitize(X[:, 0] + X[:, 1], [2.5, 4.5])
TOLERANCES = {np.float64: 1e-9, np.float32: 1e-4}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES)

KERNELS = [
    {"kernel": "linear"},
    {"kernel": "rbf"},
    {"kernel": "laplacian"},
    {"kernel": "chi2"},
    {"kernel": "poly"},
    {"kernel": "cosine"},
]
INDEFINITE_KERNELS = [
    {"kernel": "poly", "degree": 2.5},
    {"kernel": "sigmoid", "gamma": 0.05, "coef0": 0.1},
]
TRANSFORMERS = [
    StandardScaler(),
    StandardScaler(with_mean=False),
    StandardScaler(with_std=False),
    PCA(2),
    PCA(3, whiten=True, standardize=True),
    PCA(2, center=False, standardize=True),
    *(KernelPCA(3, center=False, **kernel) for kernel in KERNELS),
    PCA(3, rotation="varimax"),
    PCA(3, rotation="promax", whiten=True, standardize=True),
    kpca.IncrementalPCA(2, whiten=True),
    kpca.IncrementalPCA(0.9),
    *(KernelPCA(3, **kernel) for kernel in KERNELS + INDEFINITE_KERNELS),
    *(KernelPCA(3, n_landmarks=15, **kernel) for kernel in KERNELS),
    *(KernelPCA(3, kernel=name, standardize=True) for name in ["rbf", "poly", "cosine"]),
    make_pipeline(StandardScaler(), KernelPCA(3, kernel="laplacian"), PCA(2)),
    make_pipeline(preprocessing.StandardScaler(), KernelPCA(3, kernel="rbf")),
    make_union(PCA(1), KernelPCA(2, kernel="chi2"), KernelPCA(2, kernel="laplacian")),
    make_column_transformer((StandardScaler(), [0]), (PCA(2), [1, 2, 3])),
]


def run_exported(estimator, rows, **options):
    exported = to_onnx(estimator, rows[:1], **options)
    onnx.checker.check_model(exported)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    if isinstance(rows, pd.DataFrame):
        return session.run(None, {name: rows[[name]].to_numpy() for name in rows})
    return session.run(None, {"X": rows})


def assert_same_transform(estimator, rows, tolerance=None, **options):
    (actual,), expected = run_exported(estimator, rows, **options), estimator.transform(rows)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    scale = np.abs(expected).max(axis=0)
    assert scale.all()
    assert_allclose(actual / scale, expected / scale, 0, tolerance or TOLERANCES[actual.dtype.type])


@each_dtype
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
def test_transformer(estimator, dtype):
    assert_same_transform(clone(estimator).fit(X.astype(dtype)), NEW.astype(dtype))


@pytest.mark.parametrize("target_opset", [13, 17, 18])
@pytest.mark.parametrize("kernel", ["rbf", "chi2", "cosine", "poly"])
def test_target_opset(kernel, target_opset):
    model = KernelPCA(2, kernel=kernel).fit(X + 100)
    assert_same_transform(model, NEW + 100, target_opset=target_opset)


@pytest.mark.parametrize(
    ("parameters", "offset", "safeguard"),
    [
        ({"kernel": "rbf"}, 1e9, "shift"),
        ({"kernel": "rbf", "n_landmarks": 15}, 1e9, "shift"),
        ({"kernel": "laplacian"}, 1e9, "shift"),
        ({"kernel": "poly", "n_landmarks": 15}, 1e6, "reference_point"),
        ({"kernel": "rbf", "gamma": 1e-12}, 0, "use_expm1"),
        ({"kernel": "laplacian", "gamma": 1e-12}, 0, "use_expm1"),
        ({"kernel": "cosine"}, 1e5, "reference_direction"),
        ({"kernel": "poly"}, 1e6, "reference_point"),
        ({"kernel": "poly", "degree": 2.5}, 1e6, "reference_point"),
    ],
    ids=str,
)
def test_kernel_safeguards_are_exported(parameters, offset, safeguard):
    model = KernelPCA(2, **parameters).fit(X + offset)
    assert np.any(_native.export_score_map(model._model)[safeguard])
    assert_same_transform(model, NEW + offset, 1e-8)


def test_shifted_polynomial_of_rows_far_from_the_reference_point():
    model = KernelPCA(2, kernel="poly").fit(X + 1e4)
    assert_same_transform(model, np.vstack([NEW * 1e4, -1e4 * NEW, 0 * NEW]))


def test_rbf_of_distant_clusters():
    def separate(rows):
        return rows + 1e7 * (np.arange(len(rows)) % 2)[:, None]

    assert_same_transform(KernelPCA(3, kernel="rbf").fit(separate(X)), separate(NEW), 1e-7)


@each_dtype
@pytest.mark.parametrize("estimator", [StandardScaler(), PCA(2), KernelPCA(2)], ids=repr)
def test_linear_map_with_a_large_offset(estimator, dtype):
    offset = 1e10 if dtype == np.float64 else 1e5
    model = clone(estimator).fit((X + offset).astype(dtype))
    assert_same_transform(model, (NEW + offset).astype(dtype))


@pytest.mark.parametrize("kernel", KERNELS[:-1] + INDEFINITE_KERNELS, ids=str)
def test_one_column_keeps_float64_accuracy(kernel):
    model = KernelPCA(1, **{"gamma": 0.3, **kernel}).fit(X[:, :1])
    assert_same_transform(model, NEW[:, :1], 1e-12)


@pytest.mark.parametrize("kernel", ["cosine", "chi2", "rbf"])
def test_sparse_fit_and_rows_of_zeros(kernel):
    model = KernelPCA(2, kernel=kernel).fit(sparse.csr_array(np.where(X > 1, X, 0)))
    assert_same_transform(model, np.vstack([NEW, np.zeros(4), 1e-200 * NEW]))


def test_precomputed_kernel():
    assert_same_transform(KernelPCA(2, kernel="precomputed").fit(X @ X.T), NEW @ X.T)


def test_scaler_passes_nan():
    rows = np.where(NEW > 3, np.nan, NEW)
    scaler = StandardScaler().fit(X)
    assert_allclose(run_exported(scaler, rows)[0], scaler.transform(rows))


def test_data_frame_and_integer_input():
    frame = pd.DataFrame(X, columns=list("abcd"))
    assert_same_transform(make_pipeline(StandardScaler(), PCA(2)).fit(frame), frame)
    model, counts = PCA(2).fit(X), (10 * NEW).astype(np.int64)
    assert_allclose(run_exported(model, counts)[0], model.transform(counts), atol=1e-4)


def test_data_frame_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    for model in [PCA(2).fit(frame), make_pipeline(StandardScaler(), PCA(2)).fit(frame)]:
        assert_allclose(run_exported(model, frame[list("dbac")])[0], model.transform(frame))
        with pytest.raises(ValueError, match="feature_names_in_"):
            to_onnx(model, frame.set_axis(list("bacz"), axis=1))


def test_edited_and_loaded_models(tmp_path):
    pca, kernel_pca = PCA(3).fit(X), KernelPCA(3, kernel="rbf").fit(X)
    pca.components_ = -pca.components_[:2]
    kernel_pca.eigenvectors_[:, 1] *= -1
    kernel_pca.save(tmp_path / "model.kpca")
    for model in (pca, kernel_pca, kpca.load(tmp_path / "model.kpca")):
        assert_same_transform(model, NEW)


@each_dtype
@pytest.mark.parametrize(
    "y", [CODES, CODES > 0, np.array(["low", "mittel", "größer"])[CODES]], ids=["3", "2", "text"]
)
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        kpca.Perceptron(max_iter=20),
        kpca.Adaline(max_iter=20),
        kpca.ComponentClassifier(),
        kpca.ComponentClassifier(PCA(2), kpca.Adaline(max_iter=20)),
        make_pipeline(StandardScaler(), KernelPCA(4, kernel="rbf"), LogisticRegression()),
    ],
    ids=repr,
)
def test_classifier(estimator, y, dtype):
    model, rows = clone(estimator).fit(X.astype(dtype), y), NEW.astype(dtype)
    expected = getattr(model, "predict_proba", model.decision_function)(rows)
    expected = np.column_stack([-expected, expected]) if expected.ndim == 1 else expected
    labels, values = run_exported(model, rows, options={"zipmap": False})
    assert_array_equal(labels, model.predict(rows))
    assert values.dtype == dtype
    assert_allclose(values, expected, atol=TOLERANCES[dtype])
    labels, mappings = run_exported(model, rows)
    assert_array_equal(labels, model.predict(rows))
    assert_allclose(
        pd.DataFrame(mappings)[model.classes_.astype(labels.dtype)], expected, atol=1e-4
    )


@pytest.mark.parametrize(
    "options", [None, {"zipmap": False}, {"zipmap": False, "raw_scores": True}]
)
@pytest.mark.parametrize("y", [CODES, np.minimum(CODES, 1)], ids=["3", "2"])
def test_classifier_outputs_are_those_of_scikit_learns(y, options):
    rows = NEW.astype(np.float32)
    models = [LogisticRegression().fit(X, y), linear_model.LogisticRegression(tol=1e-10).fit(X, y)]
    actual, expected = (
        [output.name for output in to_onnx(model, rows, options=options).graph.output]
        for model in models
    )
    assert actual == expected
    actual, expected = (pd.DataFrame(run_exported(it, rows, options=options)[1]) for it in models)
    assert_allclose(actual, expected, atol=1e-3)


def test_classifier_with_a_large_offset():
    model = LogisticRegression().fit(X + 1e10, CODES)
    _, values = run_exported(model, NEW + 1e10, options={"zipmap": False})
    assert_allclose(values, model.predict_proba(NEW + 1e10), atol=1e-9)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(KernelPCA(3, kernel="rbf"), linear_model.LogisticRegression()),
        GridSearchCV(make_pipeline(PCA(), LogisticRegression()), {"pca__n_components": [1, 2]}),
        GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}),
        make_pipeline(PCA(3), GridSearchCV(kpca.ComponentClassifier(), {})),
    ],
    ids=["pipeline", "search of a pipeline", "search", "pipeline with a search"],
)
def test_inside_scikit_learns_classifiers(estimator):
    model, rows = clone(estimator).fit(X, CODES), NEW.astype(np.float32)
    for options in [None, {"zipmap": False}]:
        labels, values = run_exported(model, rows, options=options)
        assert_array_equal(labels.ravel(), model.predict(rows))
        assert_allclose(pd.DataFrame(values), model.predict_proba(rows), atol=1e-4)


def test_first_conversion_of_a_process_needs_no_registration():
    program = """
import sys, numpy as np, kpca
from sklearn.pipeline import make_pipeline
X = np.random.RandomState(0).rand(30, 3)
models = [
    make_pipeline(kpca.StandardScaler(), kpca.PCA(2), kpca.LogisticRegression()),
    kpca.Adaline(),
]
models = [model.fit(X, X[:, 0] > 0.5) for model in models]
assert not {"skl2onnx", "onnx"} & sys.modules.keys()
from skl2onnx import to_onnx
for model, options in zip(models, [None, {"zipmap": False}]):
    first, second = (to_onnx(model, X, options=options).graph for _ in range(2))
    assert first == second
    print(*(output.name for output in first.output))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    expected = "output_label output_probability\nlabel probabilities\n"
    assert result.stdout == expected, result.stderr


class NegatedPCA(PCA):
    def transform(self, X):
        return -super().transform(X)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (KernelPCA(2, kernel=np.dot), "callable kernel"),
        (NegatedPCA(), "NegatedPCA overrides transform"),
        (PCA(2, missing="impute"), "missing='impute'"),
        (
            kpca.ComponentClassifier(KernelPCA(2, kernel="rbf", missing="impute")),
            "missing='impute'",
        ),
        (make_pipeline(PCA(), kpca.NoveltyDetector()), "NoveltyDetector has no ONNX converter"),
    ],
    ids=repr,
)
def test_unsupported_model_is_refused(estimator, message):
    with pytest.raises(NotImplementedError, match=message):
        to_onnx(clone(estimator).fit(X, CODES), X[:1])


def test_invalid_conversion_is_refused():
    with pytest.raises(NotFittedError):
        to_onnx(PCA(), X[:1])
    with pytest.raises(ValueError, match="has 3 columns, but PCA takes 4"):
        to_onnx(PCA().fit(X), X[:1, :3])
    with pytest.raises(ValueError, match="target_opset must be 13 or more, not 12"):
        to_onnx(PCA().fit(X), X[:1], target_opset=12)
