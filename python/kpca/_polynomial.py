"""The explicit feature map of the polynomial kernel."""

from . import _native
from ._device import convert_like
from ._tables import Floats, TableLike, as_table


def polynomial_features(X: TableLike, degree: int, gamma: float = 1, coef0: float = 0) -> Floats:
    """Map rows to features whose dot products are `(gamma * x @ y + coef0) ** degree`.

    So PCA of the result equals Kernel PCA of X with that polynomial kernel. Unlike scikit-learn's
    `PolynomialFeatures`, each monomial carries the weight that makes this so.

    >>> polynomial_features([[1, 2]], 2).round(4).tolist()
    [[1.0, 2.8284, 4.0]]
    """
    return convert_like(X, _native.polynomial_features(as_table(X), degree, gamma, coef0))
