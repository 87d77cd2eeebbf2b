"""Plots of PCA and Kernel PCA: the scores, the spectrum and the importances."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .. import PCA, _native
from . import _style
from ._labels import LabelPlacer, get_row_names
from ._models import (
    apply_earlier_steps,
    format_component_titles,
    get_column_names,
    get_fitted_attribute,
    get_last_step,
    get_variance_ratios,
)
from ._points import Groups, as_table, set_axis_titles

# The opacity of the bars of components that parallel analysis rejected.
REJECTED_OPACITY = 0.3

# The parameters that the PCA of `compare` takes from the model.
SHARED_PARAMETERS = ("standardize", "center", "missing", "max_memory", "device")


def scores(
    Z: ArrayLike,
    y: ArrayLike | None = None,
    *,
    model: Any = None,
    components: Sequence[int] | None = None,
    legend: bool = True,
    ellipses: bool | float = False,
    sample_weight: ArrayLike | None = None,
    row_names: ArrayLike | bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row at its scores.

    Parameters
    ----------
    Z : array-like of shape (n_samples, n_components)
        The scores, as ``transform`` returns them.
    y : array-like of shape (n_samples,), optional
        Labels. Text and class codes get a color and a marker each; continuous values a colorbar.
    model : fitted PCA or KernelPCA, optional
        Adds each component's variance ratio to the axis titles.
    components : one or two columns of ``Z``, counted from 0
        The first two by default. With one, each group is drawn as a strip.
    legend : bool, default=True
    ellipses : bool or float, default=False
        Draws the ellipse that holds this fraction of each group, if it is normal. True is 0.95.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row in the ellipse of its group.
    row_names : array-like of shape (n_samples,) or True, optional
        Names to write beside the points. True takes the index of ``Z``. Of more than 100 rows,
        the 100 farthest from the center are named.
    ax : matplotlib Axes, optional
    """
    if hasattr(Z, "fit"):
        raise TypeError("scores takes the scores: scores(model.transform(X), y, model=model)")
    table = as_table(Z, "Z")
    columns = check_components(components, table.shape[1])
    groups = Groups(y, len(table))
    if ellipses and len(columns) != 2:
        raise ValueError("ellipses need two components")
    level = _native.DEFAULT_ELLIPSE_LEVEL if ellipses is True else float(ellipses)
    outlines = groups.compute_ellipses(table[:, columns], level, sample_weight) if ellipses else []
    names = get_row_names(row_names, Z)
    ax = _style.get_axes(ax)
    points = groups.draw(ax, table[:, columns], legend=legend)
    for outline, color in outlines:
        ax.plot(*outline.T, color=color, linewidth=1.2)
    if names:
        placer = LabelPlacer(ax)
        placer.draw_row_names(points, names, placer.reserve_outer_rows(points))
    set_axis_titles(ax, format_component_titles(model, columns))
    return ax


def check_components(
    components: Sequence[int] | None, available: int, max_count: int = 2
) -> list[int]:
    """Return the indices `components` as a list. None is the first `max_count`."""
    if components is None:
        return list(range(min(max_count, available)))
    if not 1 <= len(components) <= max_count or not all(0 <= i < available for i in components):
        raise ValueError(
            f"components must be 1 to {max_count} numbers from 0 to {available - 1}, "
            f"not {components}"
        )
    return list(components)


def scree(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each component's variance ratio as a bar, and the cumulative ratio.

    After ``n_components="parallel"``, the bars are the components that were tested, before any
    rotation, and a dashed line gives the thresholds that they had to exceed.
    """
    ratios = get_variance_ratios(model)
    if np.isnan(ratios).any():
        raise ValueError(
            "explained_variance_ratio_ is NaN because the kernel is indefinite; "
            "fit with n_components=None or a variance ratio"
        )
    step, kept_count, thresholds = get_last_step(model), len(ratios), None
    cumulative = np.cumsum(ratios)
    if hasattr(step, "parallel_thresholds_"):
        kept_count = step._get_unedited_reduction().component_count
        factor = ratios[0] / step.explained_variance_[0]
        ratios, thresholds = factor * step.parallel_variances_, factor * step.parallel_thresholds_
        cumulative = np.cumsum(ratios)
    elif getattr(step, "rotation", None):
        cumulative = step._get_reduction().eigenvalue_table()[-1]
    numbers = np.arange(1, len(ratios) + 1)
    ax = _style.get_axes(ax)
    for bar in ax.bar(numbers, ratios, color=_style.BLUE, label="each")[kept_count:]:
        bar.set_alpha(REJECTED_OPACITY)
    ax.plot(numbers, cumulative, ".-", color=_style.VERMILLION, label="cumulative")
    if thresholds is not None:
        ax.plot(numbers, thresholds, ".--", color=_style.TEXT_COLOR, label="permuted columns")
    ax.set(xlabel="component", ylabel="explained variance", xlim=(0.4, len(ratios) + 0.6))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def importances(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw the ``top`` largest of a fitted model's ``feature_importances_`` as bars."""
    values = get_fitted_attribute(model, "feature_importances_")
    names = get_column_names(model, feature_names, len(values))
    shown = find_top_indices(values, top)
    ax = _style.get_axes(ax)
    ax.barh(range(len(shown)), values[shown], color=_style.BLUE)
    ax.set_yticks(
        range(len(shown)), [names[column] for column in shown], **_style.get_text_properties()
    )
    ax.yaxis.set_inverted(True)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    left_out = f" (top {len(shown)} of {len(values)} columns)" if len(shown) < len(values) else ""
    ax.set_xlabel(f"importance{left_out}")
    return ax


def find_top_indices(values: np.ndarray, top: int) -> np.ndarray:
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}")
    return np.argsort(-values, kind="stable")[:top]


def compare(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    ax: Sequence[Axes] | None = None,
) -> np.ndarray:
    """Draw linear PCA of ``X`` beside the scores under ``model``, a ``KernelPCA``.

    If ``model`` is not fitted, a copy of it is fitted to ``X``. PCA gets the same ``standardize``,
    ``center`` and ``missing``, and the earlier steps of a pipeline. ``ax`` is a pair of axes, and
    the pair is returned.
    """
    try:
        check_is_fitted(model)
        kernel_scores = model.transform(X)
    except NotFittedError:
        model = clone(model)
        kernel_scores = model.fit_transform(X)
    prepared, step = apply_earlier_steps(model, X), get_last_step(model)
    parameters = {name: getattr(step, name) for name in SHARED_PARAMETERS if hasattr(step, name)}
    linear = PCA(n_components=min(2, *np.shape(prepared)), **parameters)
    linear_scores = linear.fit_transform(prepared)

    pair = _style.get_axes_pair(ax, stacked=False)
    scores(linear_scores, y, model=linear, legend=False, ax=pair[0]).set_title("PCA")
    kernel = getattr(step, "kernel", None)
    title = f"Kernel PCA ({kernel})" if isinstance(kernel, str) else "Kernel PCA"
    scores(kernel_scores, y, model=model, ax=pair[1]).set_title(title)
    return pair
