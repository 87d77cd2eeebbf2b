"""The tests of ill-conditioned inputs, repeated on a CUDA device."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kpca
import test_cases
from cuda_support import IS_EMULATOR
from reference import assert_same_columns
from test_shifted_polynomial import NOISE, TRAINING_ROW_COUNT, compute_exact_fit

pytestmark = pytest.mark.usefixtures("cuda_driver")


@pytest.fixture(autouse=True)
def use_gpu(monkeypatch):
    for name in "PCA", "KernelPCA":
        monkeypatch.setattr(test_cases, name, partial(getattr(kpca, name), device="cuda"))


@pytest.mark.filterwarnings("error")
class TestKernelPCA(test_cases.TestKernelPCA):
    pass


@pytest.mark.filterwarnings("error")
class TestPCA(test_cases.TestPCA):
    # IncrementalPCA has no device.
    test_batches_equal_one_fit = None

    @pytest.mark.skipif(IS_EMULATOR, reason="too slow on the emulator")
    def test_flat_spectrum(self):
        super().test_flat_spectrum()


@pytest.mark.filterwarnings("ignore:the kernel is indefinite")
@pytest.mark.parametrize(
    ("offset", "degree", "gamma", "coef0", "dtype"),
    [
        (1e8, 3, 1 / 3, 1, np.float64),
        (1e6, 2.5, 1e-3, 1, np.float64),
        (1e4, 20, 1e-8, 1, np.float64),
        (0, 3, 1e-12, -1, np.float64),
        (1e3, 3, 1e-3, 1, np.float32),
    ],
)
def test_shifted_polynomial_stays_accurate(offset, degree, gamma, coef0, dtype):
    rows = (NOISE + offset).astype(dtype)
    settings = {"degree": degree, "gamma": gamma, "coef0": coef0}
    values, scores, distances = compute_exact_fit(rows, 3, **settings)
    tolerance = 1e-6 if dtype == np.float64 else 1e-4
    # Copies of the training rows select the iterative solver, and only scale the eigenvalues.
    fits = [(1, None), (6, None), *([(1, 30)] if degree % 1 == 0 and coef0 >= 0 else [])]
    for copy_count, landmarks in fits:
        model = kpca.KernelPCA(3, kernel="poly", n_landmarks=landmarks, device="cuda", **settings)
        model.fit(np.tile(rows[:TRAINING_ROW_COUNT], (copy_count, 1)))
        assert model.fit_report_.device == "cuda:0"
        assert_allclose(model.eigenvalues_ / copy_count, values, rtol=tolerance)
        assert_same_columns(model.transform(rows), scores, 10 * tolerance, up_to_sign=True)
        assert_allclose(
            model.reconstruction_error(rows), distances, atol=tolerance**1.5 * values[0]
        )
