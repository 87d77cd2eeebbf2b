"""Times a kpca estimator against the fastest solver of the same scikit-learn class."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from harness import Array, Result, format_duration, measure_best_time, measure_interleaved
from sklearn import decomposition

import kpca

# A peer solver is excluded if the relative error of its variances exceeds this.
MAX_VARIANCE_ERROR = 1e-3


def _compute_variances(scores: Array) -> Array:
    return np.asarray(scores.var(axis=0, dtype=np.float64))


def count_equivalent_passes(passes: int, x: Array) -> float:
    """Return the cost in passes of the dtype of `x`. A float32 pass costs half a float64 one."""
    return passes if x.dtype == np.float32 else (passes + 1) / 2


def compare_fit_transform(
    name: str,
    estimator: str,
    x: Any,
    solvers: Sequence[str],
    target: float = 1.0,
    **parameters: Any,
) -> Result:
    """Time `fit_transform` against the fastest of `solvers` whose variances agree with kpca's.

    Disagreement is an error for every solver except `randomized`.
    """
    model = getattr(kpca, estimator)(**parameters)
    run_kpca = partial(model.fit_transform, x)
    variances = _compute_variances(run_kpca())
    option = "svd_solver" if estimator == "PCA" else "eigen_solver"
    times, peers, notes = {}, {}, []
    for solver in solvers:
        peer = getattr(decomposition, estimator)(**parameters, **{option: solver}, random_state=0)
        peers[solver] = partial(peer.fit_transform, x)
        seconds, peer_scores = measure_best_time(peers[solver], seconds=0.5)
        # Components at the rounding level of the first may be kept by one side only.
        count = min(peer_scores.shape[1], int(np.sum(variances > 1e-5 * variances[0])))
        error = np.abs(_compute_variances(peer_scores)[:count] / variances[:count] - 1).max()
        if error <= MAX_VARIANCE_ERROR:
            times[solver] = seconds
        elif solver == "randomized":
            notes.append(f"randomized takes {format_duration(seconds)} but is {error:.1%} off")
        else:
            raise AssertionError(f"{name}: {solver} differs by {error:.1e}")
    fastest = min(times, key=times.__getitem__)
    if "auto" in times and times["auto"] > 1.5 * times[fastest]:
        notes.append(f"its default takes {format_duration(times['auto'])}")
    (kpca_time, _), (peer_time, _) = measure_interleaved(run_kpca, peers[fastest])
    report = model.fit_report_
    solver_note = f"{report.solver}, {report.passes} {'pass' if report.passes == 1 else 'passes'}"
    return Result(name, kpca_time, peer_time, fastest, target, "; ".join([solver_note, *notes]))
