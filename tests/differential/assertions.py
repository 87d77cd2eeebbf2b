"""The documented accuracy of a fit, and the assertions that all estimators share."""

import numpy as np

#: The residual of an eigenpair relative to its eigenvalue, by input dtype (docs/mathematics.md).
RESIDUAL_TOLERANCE = {np.float64: 1e-8, np.float32: 1e-4}

#: Entries within this relative distance of the largest tie with it for the sign rule.
SIGN_TIE = {np.float64: 1e-5, np.float32: 1e-3}

#: "The rounding level", in machine epsilons: the error of a long sum in product and reference.
ROUNDOFF_FACTOR = 64

#: The reported residual may be a randomized estimate, so the true one may be this much larger.
REPORT_FACTOR = 4


class Mismatch(AssertionError):
    """A failed check. `check` names it, so that a run can group its failures."""

    def __init__(self, check, detail):
        super().__init__(f"{check}: {detail}")
        self.check = check


def assert_true(check, condition, detail):
    if not condition:
        raise Mismatch(check, detail)


def assert_less_equal(check, actual, bound):
    """Asserts `actual <= bound` elementwise, with broadcasting. NaN fails."""
    actual, bound = np.broadcast_arrays(np.asarray(actual, float), bound)
    failed = ~(actual <= bound)
    if failed.any():
        with np.errstate(all="ignore"):
            excess = np.where(failed, np.nan_to_num(np.abs(actual / bound), nan=np.inf), -1)
        index = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        raise Mismatch(check, f"{actual[index]:.6g} > {bound[index]:.6g} at {index}")


def assert_close(check, actual, expected, tolerance):
    """Asserts equal shapes and `|actual - expected| <= tolerance`, or underflow in `actual`."""
    actual = np.asarray(actual)
    assert_true(check, actual.shape == np.shape(expected), f"{actual.shape}, {np.shape(expected)}")
    assert_less_equal(check, np.abs(actual - expected), tolerance + np.finfo(actual.dtype).tiny)


def assert_signs(vectors, dtype):
    """Asserts that in each row the first entry that ties with the largest is not negative."""
    magnitudes = np.abs(vectors)
    for index, (vector, magnitude) in enumerate(zip(vectors, magnitudes, strict=True)):
        # An entry at the boundary of the tie may round to either side of it.
        thresholds = magnitude.max() * (1 - SIGN_TIE[dtype] * np.array([0.9, 1, 1.1]))
        deciding = vector[(magnitude >= thresholds[:, None]).argmax(1)]
        assert_true("sign", deciding.max() >= 0, f"component {index} has {deciding[1]:.6g}")


def assert_ratio_count(count, ratio, eigenvalues, total, tolerance):
    """Asserts that `count` is the minimum number of `eigenvalues` that exceed `ratio * total`."""
    cumulative = np.concatenate([[0], np.cumsum(eigenvalues)])
    assert_less_equal("too few components", ratio * total, cumulative[count] + tolerance)
    if count > 1:
        assert_less_equal("too many components", cumulative[count - 1], ratio * total + tolerance)


def assert_residuals(residuals, eigenvalues, report, dtype, roundoff):
    """Asserts that `residuals` are within both the documented and the reported relative bound."""
    tolerance = RESIDUAL_TOLERANCE[dtype]
    assert_true("report.exact", report.exact, report)
    assert_less_equal("report.residual", report.residual, tolerance)
    assert_less_equal("residual", residuals, tolerance * eigenvalues + roundoff)
    reported = REPORT_FACTOR * report.residual * eigenvalues
    assert_less_equal("residual above the reported one", residuals, reported + roundoff)
