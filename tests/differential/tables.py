"""Seeded generators of ill-conditioned tables: a base distribution, then random modifiers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cuda_support import DriverArray

# Held-out rows from the training distribution, and rows far outside it.
NEW_ROW_COUNT = 6
FAR_ROW_COUNT = 3


@dataclass
class Table:
    """Training and test rows in float64, already rounded to `dtype`."""

    train: np.ndarray
    test: np.ndarray
    dtype: type
    layout: str
    kinds: list[str]
    #: Whether the estimator receives the rows in the memory of GPU 0.
    is_on_device: bool = False

    def format_rows(self, rows):
        """`rows` in the dtype and memory layout that the estimator receives."""
        rows = rows.astype(self.dtype)
        return (DEVICE_LAYOUTS if self.is_on_device else LAYOUTS)[self.layout](rows)

    def __str__(self):
        layout = self.layout + " on the device" * self.is_on_device
        return f"{self.train.shape} {self.dtype.__name__} {layout} {'+'.join(self.kinds)}"


LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "csr": sparse.csr_array,
}
DEVICE_LAYOUTS = {
    "c": DriverArray,
    "fortran": lambda rows: DriverArray(rows.T, np.transpose),
    "strided": lambda rows: DriverArray(np.repeat(rows, 2, axis=1), lambda values: values[:, ::2]),
}


def draw_choice(rng, weights):
    """A key of `weights`, with probability proportional to its value."""
    probabilities = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(weights), p=probabilities / probabilities.sum())]


def draw_size(rng, low, high):
    """A log-uniform integer in [low, high]."""
    return min(int(np.exp(rng.uniform(np.log(low), np.log(high + 1)))), high) or low


def _draw_columns(rng, X):
    return rng.permutation(X.shape[1])[: rng.integers(1, X.shape[1] // 2 + 2)]


def _draw_spectrum(rng, shape, singular_values):
    basis = np.linalg.qr(rng.normal(size=(shape[1], len(singular_values))))[0]
    return rng.normal(size=(shape[0], len(singular_values))) * singular_values @ basis.T


def _draw_low_rank(rng, shape):
    return _draw_spectrum(rng, shape, np.ones(draw_size(rng, 1, min(*shape, 30))))


def _draw_composition(rng, shape):
    # Division makes a single column exactly constant; `dirichlet` leaves rounding noise in it.
    parts = rng.exponential(size=shape)
    return parts / parts.sum(axis=1, keepdims=True)


def _draw_graded(rng, shape):
    return _draw_spectrum(rng, shape, np.logspace(0, -rng.uniform(1, 12), min(*shape, 40)))


def _draw_clusters(rng, shape):
    centers = 4 * rng.normal(size=(rng.integers(2, 7), shape[1]))
    return centers[rng.integers(len(centers), size=shape[0])] + rng.normal(size=shape)


def _draw_full_grid(rng, shape):
    """A factorial design, whose eigenvalues tie exactly."""
    levels = rng.integers(2, 6)
    periods = levels ** (np.arange(shape[1]) % 8)
    return (np.arange(shape[0])[:, None] // periods % levels).astype(float)


BASES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "student_t": lambda rng, shape: rng.standard_t(rng.choice([2, 3]), shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "composition": _draw_composition,
    "integers": lambda rng, shape: rng.integers(rng.integers(2, 17), size=shape).astype(float),
    "full_grid": _draw_full_grid,
    "low_rank": _draw_low_rank,
    "graded": _draw_graded,
    "clusters": _draw_clusters,
}


HEAVY_TAILED_BASES = ("student_t",)


def _set_constant_columns(rng, X):
    X[:, _draw_columns(rng, X)] = rng.choice([0, 0, 1, 0.1, -7e5])


def _duplicate_columns(rng, X):
    columns = _draw_columns(rng, X)
    X[:, columns] = X[:, rng.integers(X.shape[1], size=len(columns))]


def _set_collinear_columns(rng, X):
    for column in _draw_columns(rng, X)[:8]:
        X[:, column] = X[:, rng.integers(X.shape[1], size=2)] @ rng.integers(1, 4, 2)


def _set_one_hot_block(rng, X):
    columns = rng.permutation(X.shape[1])[: rng.integers(1, X.shape[1] + 1)]
    levels = rng.choice(len(columns), len(X), p=rng.dirichlet(np.ones(len(columns))))
    X[:, columns] = levels[:, None] == np.arange(len(columns))


def _add_far_cluster(rng, X):
    rows = rng.integers(len(X), size=draw_size(rng, 1, len(X) // 50 + 1))
    X[rows] += 10 ** rng.uniform(0.5, 3) * rng.normal(size=X.shape[1])


def _repeat_rows(rng, X):
    X[:] = X[rng.integers(draw_size(rng, 2, len(X)), size=len(X))]


def _zero_cells(rng, X):
    X[rng.random(X.shape) < rng.choice([0.5, 0.9, 0.98])] = 0


def _zero_rows(rng, X):
    X[rng.random(len(X)) < rng.choice([0.3, 0.97])] = 0


def _add_offsets(rng, X):
    columns = _draw_columns(rng, X) if rng.random() < 0.5 else np.arange(X.shape[1])
    X[:, columns] += 10 ** rng.uniform(1, 8) * rng.uniform(0.5, 1, len(columns))


def _mix_units(rng, X):
    X *= 10 ** (rng.uniform(1, 6) * rng.uniform(-1, 1, X.shape[1]))


# Applied in this order, each with its probability.
MODIFIERS = {
    "far_cluster": (_add_far_cluster, 0.12),
    "zero_cells": (_zero_cells, 0.12),
    "zero_rows": (_zero_rows, 0.04),
    "one_hot": (_set_one_hot_block, 0.12),
    "collinear": (_set_collinear_columns, 0.12),
    "duplicate_columns": (_duplicate_columns, 0.12),
    "constant_columns": (_set_constant_columns, 0.2),
    "repeated_rows": (_repeat_rows, 0.1),
    "offsets": (_add_offsets, 0.12),
    "mixed_units": (_mix_units, 0.15),
}


def draw_table(rng, row_count, column_count, *, bases=BASES, allow_sparse=True, non_negative=False):
    """A table of `row_count` training rows, with held-out and far test rows."""
    kinds = [str(rng.choice(list(bases)))]
    X = BASES[kinds[0]](rng, (row_count + NEW_ROW_COUNT, column_count))
    for name, (modify, probability) in MODIFIERS.items():
        if rng.random() < probability:
            modify(rng, X)
            kinds.append(name)
    train = X[:row_count]
    if rng.random() < 0.1:
        train[:] = train[np.argsort(train[:, 0], kind="stable")]
        kinds.append("sorted_rows")
    deviation = np.where(np.ptp(train, axis=0) > 0, train.std(0), 1)
    distances = np.logspace(0.5, 2, FAR_ROW_COUNT)[:, None]
    far = train.mean(0) + distances * deviation * rng.normal(size=(FAR_ROW_COUNT, column_count))
    X = np.vstack([X, far])
    dtype = np.float32 if rng.random() < 0.25 else np.float64
    X = (np.abs(X) if non_negative else X).astype(dtype).astype(float)
    sparse_weight = allow_sparse * (8 if np.mean(train == 0) > 0.4 else 1)
    layout = draw_choice(rng, {"c": 7, "fortran": 1, "strided": 1, "csr": sparse_weight})
    return Table(X[:row_count], X[row_count:], dtype, layout, kinds)
