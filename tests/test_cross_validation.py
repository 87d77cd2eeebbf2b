"""Duplicate rows, rare classes and the memory budget in cross-validation."""

import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import balanced_accuracy_score

import kpca
from kpca import PCA, ComponentClassifier, KernelPCA, LogisticRegression


def make_triplicated_noise(is_binary=False):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 30)), rng.integers(2, size=200)
    order = rng.permutation(600) % 200
    return (1.0 * (X > 0.5) if is_binary else X)[order], y[order]


def make_rare_class(column_count, shifted_count):
    X = np.random.default_rng(0).normal(size=(400, column_count))
    X[:12, :shifted_count] += 5
    return X, np.where(np.arange(400) < 12, "rare", "common")


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_duplicate_rows_do_not_leak_across_folds(convert, is_binary):
    X, y = make_triplicated_noise(is_binary)
    # This kernel memorizes its training rows: with leaked copies the accuracy is over 90%.
    reducer = KernelPCA(150, kernel="rbf", gamma=0.3)
    pipeline = ComponentClassifier(reducer, LogisticRegression(100))
    assert pipeline.cross_validate(convert(X), y).accuracy == pytest.approx(0.5, abs=0.1)
    tuning = kpca.tune(convert(X), y, kernels="rbf", gammas=0.3, n_components=150)
    assert tuning.best_score_ == pytest.approx(0.5, abs=0.1)


def test_duplicate_rows_do_not_change_the_noise_estimate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 40)) + 0.3 * rng.normal(size=(60, 40))
    single, triple = (
        kpca.tune(np.tile(X, (copies, 1)), goal="denoise", kernels="linear", n_components=[3, 24])
        for copies in (1, 3)
    )
    assert triple.noise_variance_ == pytest.approx(single.noise_variance_, rel=1e-6)


def test_categorical_rows_are_not_grouped():
    categories = np.arange(480) % 40
    pipeline = ComponentClassifier(PCA())
    assert pipeline.cross_validate(np.eye(40)[categories], categories % 2).accuracy == 1


def test_leave_one_out_holds_out_one_group_at_a_time():
    X = np.random.default_rng(0).normal(size=(20, 2)).repeat(2, axis=0)
    validation = ComponentClassifier(PCA()).cross_validate(X, np.arange(40) // 20, folds=40)
    assert len(validation.fold_accuracies) == 20


@pytest.mark.parametrize(("column_count", "shifted_count"), [(2, 1), (10, 1), (10, 10)])
def test_default_classifier_finds_a_rare_class(column_count, shifted_count):
    X, y = make_rare_class(column_count, shifted_count)
    validation = ComponentClassifier().cross_validate(X, y)
    assert validation.confusion[1, 1] >= 11
    assert validation.confusion[0, 1] <= 2
    assert validation.balanced_accuracy == pytest.approx(
        balanced_accuracy_score(y, validation.predicted)
    )
    assert (ComponentClassifier().fit(X, y).predict(X[:12]) == "rare").sum() >= 11


def test_default_classifier_finds_a_rare_class_among_two_common_ones():
    X, y = make_rare_class(10, 1)
    X[200:, 1] += 2
    y[200:] = "other"
    validation = ComponentClassifier().cross_validate(X, y)
    assert validation.confusion[2, 2] >= 10
    assert validation.accuracy > 0.78


def test_class_that_is_never_predicted_is_reported():
    X, y = make_rare_class(5, 0)
    with pytest.warns(kpca.FitWarning, match='predicted as class "rare"'):
        validation = ComponentClassifier().cross_validate(X, y)
    assert (validation.accuracy, validation.balanced_accuracy) == (0.97, 0.5)
    assert_array_equal(validation.unpredicted_classes, ["rare"])
    with pytest.warns(kpca.FitWarning, match='predicted as class "rare"'):
        kpca.tune(X, y, kernels="linear")


def test_expected_accuracy_has_no_selection_bias():
    scores = []
    for seed in range(20):
        X = np.random.default_rng(seed).normal(size=(60, 8))
        tuning = kpca.tune(X, np.arange(60) % 2, kernels="rbf", n_components=[1, 2, 4])
        scores.append([tuning.best_score_, tuning.expected_accuracy_])
    best_score, expected_accuracy = np.mean(scores, axis=0)
    assert best_score > 0.56
    assert expected_accuracy == pytest.approx(0.5, abs=0.045)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("estimator", [PCA, KernelPCA])
def test_streamed_folds_equal_copied_folds(estimator, convert):
    X = np.random.default_rng(0).normal(size=(20_000, 60)) * 0.9 ** np.arange(60)
    X, y = convert(X), X[:, 0] + X[:, 5] > 0
    streamed, copied = estimator(2, max_memory=8e6), estimator(2)
    assert_array_equal(
        ComponentClassifier(streamed).cross_validate(X, y, folds=2).predicted,
        ComponentClassifier(copied).cross_validate(X, y, folds=2).predicted,
    )
    assert_allclose(
        kpca.NoveltyDetector(streamed, standardize=False).fit(X).decision_function(X[:50]),
        kpca.NoveltyDetector(copied, standardize=False).fit(X).decision_function(X[:50]),
        atol=1e-8,
    )


@pytest.mark.parametrize(
    ("reducer", "rare_threshold", "budget"),
    [(PCA(20), 0, 1e6), (PCA(20), 1.5, 1e6), (KernelPCA(2, kernel="rbf", n_landmarks=20), 0, 8e6)],
)
def test_memory_error_states_a_sufficient_budget(reducer, rare_threshold, budget):
    X = np.random.default_rng(0).normal(size=(30_000, 20))
    X[:, 0] *= 3
    y = X[:, 0] > 3 * rare_threshold
    with pytest.raises(MemoryError, match=f"{budget / 1e6} MB is allowed") as error:
        ComponentClassifier(reducer.set_params(max_memory=budget)).cross_validate(X, y)
    megabytes = float(re.search(r"needs ([\d.]+) MB", str(error.value))[1])
    pipeline = ComponentClassifier(reducer.set_params(max_memory=(megabytes + 0.1) * 1e6))
    assert pipeline.cross_validate(X, y).accuracy > 0.8


PEAK_MEMORY_SCRIPT = """
import re, numpy as np, kpca
def read_bytes(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
def run(X, y):
    {call}
X = np.random.default_rng(0).normal(size=(150_000, 50))
y, pca = X[:, 0] > 0, kpca.PCA(5, max_memory=25e6)
run(X[:2000], y[:2000])
baseline = read_bytes("VmRSS")
run(X, y)
print(read_bytes("VmHWM") - baseline)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "call",
    [
        "kpca.ComponentClassifier(pca).cross_validate(X, y)",
        "kpca.NoveltyDetector(pca).fit(X)",
        "kpca.tune(X, y, kernels='linear', n_components=2, max_memory=25e6)",
        "kpca.tune(X, goal='denoise', kernels='linear', n_components=2, max_memory=25e6)",
    ],
)
def test_peak_memory_is_within_the_budget(call):
    script = PEAK_MEMORY_SCRIPT.format(call=call)
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 25e6
