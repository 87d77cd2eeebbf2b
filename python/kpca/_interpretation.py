"""The statistics that interpret the components of PCA and Kernel PCA."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from . import _native
from ._base import Estimator, Model, fitted_attribute
from ._device import to_host
from ._tables import Floats, Table, TableLike, as_table, is_dask
from ._weights import attach_weights

if TYPE_CHECKING:
    import pandas as pd

#: The attributes that take a pass over the training rows of a kernel model.
_DEFERRED_ATTRIBUTES = ("feature_importances_", "correlations_", "column_contributions_")


def load_columns(values: TableLike) -> Table:
    """Return `values` as a table in host memory. A flat array is one column."""
    values = to_host(values.compute() if is_dask(values) else values)
    if np.ndim(values) == 1 and not sparse.issparse(values):
        values = values.to_frame() if hasattr(values, "to_frame") else np.reshape(values, (-1, 1))
    return as_table(values)


def get_supplementary_names(supplementary: TableLike, count: int) -> list[str]:
    """Return the column names of a frame or a series, or else numbered names."""
    name = getattr(supplementary, "name", None) if hasattr(supplementary, "to_frame") else None
    numbered = [f"supplementary{index}" for index in range(count)] if name is None else [name]
    return [str(name) for name in getattr(supplementary, "columns", numbered)]


class InterpretableEstimator(Estimator[Model]):
    """An estimator whose components can be related to its columns and to its rows."""

    transform: Callable[[TableLike], Any]

    def _get_reduction(self) -> _native.Reduction:
        """Return the model with its edits, which must be valid for every method."""
        return self._solve(self._get_complete_model())

    def _get_projection(self) -> _native.Reduction:
        """Return the model with its edits, which may be valid only for computing scores."""
        return self._solve(self._get_fitted_model())

    def _get_unedited_reduction(self) -> _native.Reduction:
        return self._solve(self._get_unedited_model())

    def _solve(self, model: Any) -> _native.Reduction:
        """Return the components of a native `model`."""
        return model

    def _check_builtin_kernel(self, operation: str) -> None:
        """Raise a `ValueError` if the kernel is a callable, which `operation` does not support."""

    def _get_gradient_rows(self) -> Table | None:
        """The rows to average gradients over, if not those that the native model holds."""
        return None

    def _is_deferred(self, name: str) -> bool:
        return name in _DEFERRED_ATTRIBUTES and name not in self.__dict__.get("_attributes", ())

    @fitted_attribute
    def feature_importances_(self) -> Floats:
        """Each column's fraction of the variance-weighted mean squared gradient of the scores."""
        return self._cast_floats(
            self._get_reduction().importances(self._get_gradient_rows(), self._get_options())
        )

    @fitted_attribute
    def correlations_(self) -> Floats:
        """The correlation of each column with the training scores, (n_components, n_features)."""
        self._check_builtin_kernel("correlations_, unlike get_correlations(X, X),")
        return self._cast_floats(self._get_reduction().correlations(self._get_options()))

    @fitted_attribute
    def column_contributions_(self) -> Floats:
        """Each column's fraction of each component, (n_components, n_features). Rows sum to 1.

        They are the squared axes for PCA, and ratios of mean squared gradients for a kernel.
        """
        return self._cast_floats(self._compute_effects(self._get_gradient_rows())[0])

    def _compute_effects(self, rows: Table | None) -> tuple[Floats, Floats]:
        """Return the contributions and the biplot arrows, from a kernel's gradients at `rows`."""
        return self._get_reduction().column_effects(rows, self._get_options())

    def get_squared_cosines(self, X: TableLike) -> Any:
        """Return how well each component represents each row, (n_samples, n_components).

        Each value is the squared cosine of the angle between the centered row and the axis: the
        squared score, before any whitening, over the row's squared distance from the center.
        After a rotation, the row's orthogonal projection on the axis replaces the score.
        """
        self._check_builtin_kernel("get_squared_cosines")
        reduction = self._get_reduction()
        return self._map_rows(reduction.squared_cosines, X, reduction.component_count)

    def get_correlations(
        self, X: TableLike, supplementary: TableLike, sample_weight: Any = None
    ) -> Floats:
        """Return the correlations of the scores of X with other columns of the same rows.

        The result has shape (n_components, n_supplementary). A NaN in a supplementary column
        excludes its row from that column's correlations. After a weighted fit, pass the same
        `sample_weight` for values that are comparable with `correlations_`.
        """
        reduction, columns = self._get_reduction(), load_columns(supplementary)
        scores = attach_weights(load_columns(self.transform(X)), sample_weight)
        return self._cast_floats(reduction.correlate_scores(scores, columns, self._get_options()))

    def get_eigenvalue_table(self) -> "pd.DataFrame":
        """Return each component's `eigenvalue`, `variance_ratio` and `cumulative_ratio`.

        For a standardized PCA the eigenvalues are those of the correlation matrix, as in R.
        `attrs["description"]` names the quantity.
        """
        description, *columns = self._get_reduction().eigenvalue_table()
        table = _create_frame(
            np.column_stack(columns),
            ("component", self._create_component_names("")),
            ["eigenvalue", "variance_ratio", "cumulative_ratio"],
        )
        table.attrs["description"] = description
        return table

    def get_loadings_table(
        self,
        X: TableLike | None = None,
        supplementary: TableLike | None = None,
        sample_weight: Any = None,
    ) -> "pd.DataFrame":
        """Return a row for each column: its correlations, contributions and, for PCA, axes.

        The headings are `PC1`, ..., `contribution_PC1`, ... and `axis_PC1`, ... Given X and
        `supplementary`, rows with the correlations of the supplementary columns follow, as
        `get_correlations` computes them.
        """
        if (X is None) != (supplementary is None):
            raise ValueError("X and supplementary must be given together")
        blocks = {"": self.correlations_, "contribution_": self.column_contributions_}
        if hasattr(self, "components_"):
            blocks["axis_"] = self.components_
        values = np.vstack(list(blocks.values()))
        numbered = [f"x{index}" for index in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", numbered))
        if supplementary is not None:
            correlations = self.get_correlations(X, supplementary, sample_weight)
            padding = ((0, len(values) - len(correlations)), (0, 0))
            values = np.hstack([values, np.pad(correlations, padding, constant_values=np.nan)])
            names += get_supplementary_names(supplementary, correlations.shape[1])
        headings = [name for prefix in blocks for name in self._create_component_names(prefix)]
        return _create_frame(values.T, ("column", names), headings)

    def _create_component_names(self, prefix: str) -> list[str]:
        return [f"{prefix}PC{index + 1}" for index in range(self._get_reduction().component_count)]


def _create_frame(
    values: Floats, index: tuple[str, list[str]], headings: list[str]
) -> "pd.DataFrame":
    """Return a frame of `values`. `index` holds the name and the labels of its index."""
    import pandas as pd

    return pd.DataFrame(values, pd.Index(index[1], name=index[0]), headings)
