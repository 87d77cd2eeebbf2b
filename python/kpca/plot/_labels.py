"""Names beside points, placed where they overlap least."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from . import _style

# More names than this would cover the points.
MAX_ROW_NAMES = 100
ROW_NAME_SIZE = 7
# The approximate width of a character, as a fraction of the font size.
CHARACTER_WIDTH = 0.64
# The distance from a point to its label, and the half size of a marker, in typographic points.
GAP = 3
# The distances at which a label is tried. Beyond the first, a leader line joins it to its point.
DISTANCES = np.array([GAP, 10, 18])
# The overlap, in square points, that moving a label one point farther must avoid.
DISTANCE_PENALTY = 1.5
LEADER_STYLE = {"arrowstyle": "-", "color": _style.LIGHT_GRAY, "linewidth": 0.6, "shrinkA": 0}
# The directions from a point to its label.
DIRECTIONS = np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [1, 1], [-1, 1], [1, -1], [-1, -1]])


def get_row_names(row_names: ArrayLike | bool | None, table: Any) -> list[str]:
    """Return ``row_names`` as text. True is the index of ``table``, or else the row indices."""
    if row_names is None or row_names is False:
        return []
    row_count = np.shape(table)[0]
    if row_names is True:
        row_names = table.index if hasattr(table, "iloc") else range(row_count)
    names = [str(name) for name in np.asarray(row_names, dtype=object).ravel()]
    if len(names) != row_count:
        raise ValueError(f"row_names has {len(names)} names for {row_count} rows")
    return names


class LabelPlacer:
    """Writes labels on axes whose limits are final, and records the boxes that are occupied."""

    def __init__(self, ax: Axes) -> None:
        ax.autoscale_view()
        ax.apply_aspect()
        self._ax, self._points_per_pixel = ax, 72 / ax.figure.dpi
        self._centers, self._half_sizes = np.empty((0, 2)), np.empty((0, 2))

    def _convert_to_points(self, coordinates: np.ndarray) -> np.ndarray:
        return self._ax.transData.transform(coordinates) * self._points_per_pixel

    def _reserve_boxes(self, centers: np.ndarray, half_size: ArrayLike) -> None:
        self._centers = np.vstack([self._centers, centers])
        self._half_sizes = np.vstack([self._half_sizes, np.broadcast_to(half_size, centers.shape)])

    def reserve_markers(self, coordinates: np.ndarray, radius: float = GAP) -> None:
        """Keep later labels away from the data ``coordinates``, of shape (n_points, 2)."""
        self._reserve_boxes(self._convert_to_points(coordinates), radius)

    def draw_label(
        self, point: np.ndarray, text: str, size: float, direction: ArrayLike = (1, 0), **style: Any
    ) -> None:
        """Write ``text`` on the side of ``point`` with least overlap; ``direction`` breaks ties."""
        sides = DIRECTIONS[
            np.argsort(-DIRECTIONS @ direction / np.hypot(*DIRECTIONS.T), kind="stable")
        ]
        sides, distances = np.tile(sides, (len(DISTANCES), 1)), DISTANCES.repeat(len(sides))
        half_size = np.array([CHARACTER_WIDTH * len(text), 1]) * size / 2
        centers = self._convert_to_points(point) + sides * (half_size + distances[:, np.newaxis])
        overlaps = half_size + self._half_sizes - np.abs(centers[:, np.newaxis] - self._centers)
        overlaps = overlaps.clip(0, 2 * np.minimum(half_size, self._half_sizes))
        lower, upper = self._ax.bbox.get_points() * self._points_per_pixel
        excess = (np.maximum(lower - centers, centers - upper) + half_size).clip(0)
        costs = overlaps.prod(axis=2).sum(axis=1) + size * excess.sum(axis=1)
        best = (costs + DISTANCE_PENALTY * (distances - GAP)).round().argmin()
        self._reserve_boxes(centers[[best]], half_size)
        (x, y), distance = sides[best], distances[best]
        leader = {**LEADER_STYLE, "relpos": ((1 - x) / 2, (1 - y) / 2), "patchA": None}
        self._ax.annotate(
            text,
            tuple(point),
            (distance * x, distance * y),
            textcoords="offset points",
            ha=("right", "center", "left")[x + 1],
            va=("top", "center", "bottom")[y + 1],
            arrowprops=leader if distance > GAP else None,
            fontsize=size,
            **style,
            **_style.get_text_properties(),
        )

    def reserve_outer_rows(self, points: np.ndarray) -> np.ndarray:
        """Keep labels away from the ``points`` farthest from the center; return their indices."""
        positions = self._convert_to_points(points)
        distances = np.hypot(*(positions - positions.mean(axis=0)).T)
        rows = np.argsort(-distances, kind="stable")[:MAX_ROW_NAMES]
        self.reserve_markers(points[rows])
        return rows

    def draw_row_names(self, points: np.ndarray, names: Sequence[str], rows: np.ndarray) -> None:
        """Write the ``names`` of the ``points`` that have the indices ``rows``."""
        for row in rows:
            self.draw_label(points[row], names[row], ROW_NAME_SIZE, color=_style.MUTED_TEXT_COLOR)
