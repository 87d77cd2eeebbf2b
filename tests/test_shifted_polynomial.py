"""The polynomial kernel where centering cancels the leading digits, against 80-digit sums."""

import pickle
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from kpca import KernelPCA
from reference import assert_same_columns

NOISE = np.random.RandomState(0).randn(70, 3) * [1, 2, 3]
TRAINING_ROW_COUNT = 60

# Copies of the training rows select each solver, and only scale the eigenvalues.
COPIES = {"dense": 1, "lanczos": 10, "cholesky": 25, "landmarks": 1}


def fit(solver, rows, count, convert=np.asarray, **settings):
    landmarks = 30 if solver == "landmarks" else None
    model = KernelPCA(count, kernel="poly", n_landmarks=landmarks, **settings)
    assert (
        model.fit(
            convert(np.tile(rows[:TRAINING_ROW_COUNT], (COPIES[solver], 1)))
        ).fit_report_.solver
        == solver
    )
    return model


def compute_exact_fit(rows, count, degree, gamma, coef0):
    """The eigenvalues, and each row's scores and distance from the subspace."""
    with localcontext(prec=80):
        x = np.vectorize(Decimal)(rows.astype(float))
        kernel = (Decimal(gamma) * (x @ x.T) + Decimal(coef0)) ** Decimal(degree)
        means = kernel[:, :TRAINING_ROW_COUNT].sum(axis=1) / TRAINING_ROW_COUNT
        kernel = (
            kernel - means - means[:, None] + means[:TRAINING_ROW_COUNT].sum() / TRAINING_ROW_COUNT
        )
    kernel = kernel.astype(float)
    values, vectors = np.linalg.eigh(kernel[:TRAINING_ROW_COUNT, :TRAINING_ROW_COUNT])
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    scores = kernel[:, :TRAINING_ROW_COUNT] @ vectors / np.sqrt(values)
    return values, scores, np.diag(kernel) - (scores**2).sum(axis=1)


@pytest.mark.filterwarnings("ignore:the kernel is indefinite")
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("offset", "count", "degree", "gamma", "coef0"),
    [
        (1e3, 5, 2, 1 / 3, 1),
        (1e8, 3, 3, 1 / 3, 1),
        ([0, -1e7, 0], 2, 4, 1, 0),
        (1e6, 3, 2.5, 1e-3, 1),
        (1e4, 3, 20, 1e-8, 1),
        (0, 3, 3, 1e-12, 1),
        (0, 3, 3, 1e-12, -1),
    ],
)
def test_every_solver_stays_accurate(convert, offset, count, degree, gamma, coef0):
    rows, settings = NOISE + offset, {"degree": degree, "gamma": gamma, "coef0": coef0}
    values, scores, distances = compute_exact_fit(rows, count, **settings)
    is_positive = degree % 1 == 0 and coef0 >= 0
    for solver in COPIES if is_positive else ["dense", "lanczos"]:
        model = fit(solver, rows, count, convert, **settings)
        actual = model.transform(convert(rows))
        tolerance = 1e-8 if model.fit_report_.exact else 1e-6
        assert_allclose(model.eigenvalues_ / COPIES[solver], values, rtol=tolerance, err_msg=solver)
        assert_same_columns(actual, scores, 10 * tolerance, up_to_sign=True)
        assert_allclose(
            model.reconstruction_error(convert(rows)), distances, atol=1e-10 * values[0]
        )
        assert_array_equal(pickle.loads(pickle.dumps(model)).transform(convert(rows)), actual)


def test_float32_keeps_four_digits():
    rows = (NOISE + 1e3).astype(np.float32)
    _, scores, _ = compute_exact_fit(rows, 3, 3, 1e-3, 1)
    actual = fit("lanczos", rows, 3, gamma=1e-3).transform(rows)
    assert_same_columns(actual, scores, 1e-4, up_to_sign=True)


@pytest.mark.parametrize("solver", ["dense", "cholesky"])
def test_gradients_and_pre_images_follow_the_scores(solver):
    rows, step = NOISE[:TRAINING_ROW_COUNT] + 100, 1e-4
    model = fit(solver, rows, 3, degree=2)
    differences = [
        model.transform(rows + offset) - model.transform(rows - offset)
        for offset in step * np.eye(3)
    ]
    squares = np.square(differences).sum(axis=1) @ model.eigenvalues_
    assert_allclose(model.feature_importances_, squares / squares.sum(), rtol=1e-5)
    full_rank = fit(solver, rows, 9, degree=2)
    assert_allclose(full_rank.inverse_transform(full_rank.transform(rows)), rows, atol=1e-2)
