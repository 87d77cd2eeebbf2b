"""Plots of a fitted classifier: its decision regions and loss curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from . import _style
from ._models import format_component_titles, get_fitted_attribute, get_last_step
from ._points import Groups, as_table, set_axis_titles

# Cells along each side of the plane: about two pixels each, so that borders look smooth.
GRID_SIZE = 300
# The opacity of a region, low enough for its points to be visible.
REGION_ALPHA = 0.16
# Above this ratio of the largest loss to the smallest, the scale is logarithmic.
LOG_SCALE_LOSS_RATIO = 1e3


def decision_regions(
    classifier: Any,
    X: Any,
    y: ArrayLike,
    *,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows of ``X``, marked by ``y``, over the class that is predicted at each point.

    The plane is that of the first two columns of ``X``, with any others held at their means. For a
    pipeline that takes more than two columns, it is the plane of the first two that reach its last
    step: the components.
    """
    titles = [str(name) for name in getattr(X, "columns", [])]
    if isinstance(classifier, Pipeline) and len(classifier) > 1 and np.shape(X)[1] > 2:
        reducer, classifier = classifier[:-1], classifier[-1]
        X = reducer.transform(X)
        is_reduced = hasattr(get_last_step(reducer), "explained_variance_ratio_")
        titles = (
            format_component_titles(reducer, range(min(2, X.shape[1]))) if is_reduced else titles
        )
    table = as_table(X, "X")
    plane = table[:, :2]
    groups = Groups(y, len(table), classes=True)
    ax = _style.get_axes(ax)
    groups.draw(ax, plane, legend=legend)
    set_axis_titles(ax, titles)

    extent = (*ax.get_xlim(), *ax.get_ylim())
    centers = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
    line = np.tile(table.mean(axis=0), (GRID_SIZE, 1))
    line[:, 0] = np.interp(centers, (0, 1), extent[:2])
    codes = []
    for height in np.interp(centers, (0, 1), extent[2:]):
        line[:, 1:2] = height
        codes.append(groups.encode(np.asarray(classifier.predict(_copy_column_names(X, line)))))
    region_colors = to_rgba_array(
        [groups.get_style(code)[0] for code in range(len(groups.names) + 1)], REGION_ALPHA
    )
    ax.imshow(
        region_colors[np.array(codes)], extent=extent, origin="lower", aspect="auto", zorder=0
    )
    return ax


def _copy_column_names(X: Any, rows: np.ndarray) -> Any:
    """Give ``rows`` the column names of ``X``, which a classifier fitted on a frame checks."""
    if not hasattr(X, "columns"):
        return rows
    return type(X)(dict(zip(X.columns, rows.T, strict=True)))


def loss_curve(classifier: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a fitted classifier's ``loss_curve_``. Give each a ``label`` to overlay several."""
    losses = get_fitted_attribute(classifier, "loss_curve_")
    ax = _style.get_axes(ax)
    color, marker = _style.get_group_style(len(ax.lines))
    epochs = np.arange(1, len(losses) + 1)
    ax.plot(epochs, losses, color=color, marker=marker, markersize=3, label=label)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(losses) and 0 < LOG_SCALE_LOSS_RATIO * losses.min() < losses.max():
        ax.set_yscale("log")
    if label is not None:
        for text in ax.legend(frameon=False).get_texts():
            text.set(**_style.get_text_properties())
    return ax
