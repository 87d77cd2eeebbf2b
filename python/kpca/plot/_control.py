"""The control chart of a novelty detector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from sklearn.pipeline import Pipeline

from .._tables import get_row_labels
from . import _style
from ._models import get_column_names, get_fitted_attribute
from ._points import MAX_VECTOR_POINTS

# Above this ratio of the largest value to the limit, the scale is logarithmic.
LOG_SCALE_LIMIT_RATIO = 10

# Values are clipped at this multiple of the limit, so that the axis can show both.
MAX_LIMIT_RATIO = 1e12

# The longest events are labeled with their leading column, up to this many.
MAX_LABELED_EVENTS = 5

# Labeled events start at least this fraction of the rows apart, so that labels do not overlap.
MIN_LABEL_DISTANCE = 0.15

# A longer column name is truncated in a label.
MAX_LABEL_LENGTH = 16


def control_chart(detector: Any, X: Any, *, ax: Sequence[Axes] | None = None) -> np.ndarray:
    """Draw SPE above T² for the rows of ``X``, each against the fitted detector's limit.

    A dot marks each value that is above its limit in a row that raises an alarm. Each event is
    shaded, and the longest are labeled with their leading column. The x axis is the time if ``X``
    has a ``DatetimeIndex``. ``ax`` is a pair of axes, and the pair is returned.
    """
    spe_limit, t2_limit = (
        float(get_fitted_attribute(detector, name)) for name in ("spe_limit_", "t2_limit_")
    )
    times = _get_times(X)
    names = get_column_names(detector, None, int(get_fitted_attribute(detector, "n_features_in_")))
    if isinstance(detector, Pipeline):
        X = detector[:-1].transform(X) if len(detector) > 1 else X
        detector = detector[-1]
    stream = detector.create_stream()
    statistics, events = stream.push(X)
    events += filter(None, [stream.get_open_event()])
    alarms = statistics.novelty > 1
    positions = np.arange(len(alarms)) if times is None else times
    pair = _style.get_axes_pair(ax, stacked=True)
    _draw_chart(pair[0], "SPE", positions, statistics.spe, spe_limit, alarms)
    _draw_chart(pair[1], "T²", positions, statistics.t2, t2_limit, alarms)
    for panel in pair:
        if times is None:
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        else:
            locator = panel.xaxis.get_major_locator()
            formatter = ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
            panel.xaxis.set_major_formatter(formatter)
        for event in events:
            start, end = positions[[event.start, event.end]]
            panel.axvspan(start, end, color=_style.VERMILLION, alpha=0.15, zorder=0)
    _label_events(pair[0], events, positions, names)
    pair[1].set_xlabel("row" if times is None else "time")
    return pair


def _get_times(X: Any) -> np.ndarray | None:
    """Return the local times of the ``DatetimeIndex`` or ``PeriodIndex`` of ``X``, or None."""
    index = get_row_labels(X)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    return index.tz_localize(None).to_numpy() if hasattr(index, "tz_localize") else None


def _label_events(ax: Axes, events: list[Any], positions: np.ndarray, names: list[str]) -> None:
    labeled_starts: list[int] = []
    for event in sorted(events, key=lambda event: event.start - event.end):
        distances = [abs(event.start - start) / len(positions) for start in labeled_starts]
        if len(distances) == MAX_LABELED_EVENTS or min(distances, default=1) < MIN_LABEL_DISTANCE:
            continue
        labeled_starts.append(event.start)
        column = event.leading_columns[0]
        name = column if isinstance(column, str) else names[column]
        if 2 * event.outage_count > event.alarm_count:
            name = "missing cells"
        ax.annotate(
            name if len(name) <= MAX_LABEL_LENGTH else name[: MAX_LABEL_LENGTH - 1] + "\u2026",
            (positions[event.start], 0),
            xycoords=("data", "axes fraction"),
            xytext=(3, 4),
            textcoords="offset points",
            color=_style.VERMILLION,
            fontsize="small",
            zorder=5,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1},
            **_style.get_text_properties(),
        )


def _draw_chart(
    ax: Axes, name: str, positions: np.ndarray, values: np.ndarray, limit: float, alarms: np.ndarray
) -> None:
    values = np.minimum(values, MAX_LIMIT_RATIO * max(limit, 1))
    ax.plot(positions, values, color=_style.BLUE, linewidth=0.8)
    alarm_indices = np.flatnonzero(alarms & (values > limit))
    is_rasterized = len(alarm_indices) > MAX_VECTOR_POINTS
    ax.scatter(
        positions[alarm_indices],
        values[alarm_indices],
        s=9,
        color=_style.VERMILLION,
        zorder=3,
        rasterized=is_rasterized,
    )
    ax.axhline(limit, color=_style.TEXT_COLOR, linestyle="--", linewidth=1, zorder=4)
    ax.set_title(f"{name}, limit {limit:.4g}", loc="left", fontsize="medium")
    ax.set_ylabel(name)
    if 0 < LOG_SCALE_LIMIT_RATIO * limit < values.max():
        ax.set_yscale("log")
