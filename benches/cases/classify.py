"""The linear classifiers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Array, Result, measure_best_time, register_case
from sklearn import linear_model
from sklearn.metrics import log_loss
from workloads import SEED, make_mix

import kpca

TABLE = "Classifiers, on mix(200,000, 20)"
EPOCH_COUNT = 5


def _make_labeled_rows(class_count: int) -> tuple[Array, Array]:
    """Return rows, and labels from a linear rule with Gumbel noise."""
    x, rng = make_mix(200_000, 20), np.random.default_rng(SEED)
    scores = x @ rng.standard_normal((20, class_count)) + 2 * rng.gumbel(size=(len(x), class_count))
    return x, scores.argmax(axis=1)


def _compute_loss(model: Any, x: Array, y: Array) -> float:
    return float(log_loss(y, model.predict_proba(x), normalize=False) + (model.coef_**2).sum() / 2)


@register_case(TABLE)
def measure_logistic() -> Iterator[Result]:
    for class_count in 2, 5:
        x, y = _make_labeled_rows(class_count)
        kpca_time, model = measure_best_time(partial(kpca.LogisticRegression().fit, x, y))
        min_loss, times = _compute_loss(model, x, y), {}
        # Each of the peer's solvers gets the loosest tolerance that reaches kpca's loss.
        for solver in "lbfgs", "newton-cholesky", "newton-cg":
            for tol in 1e-3, 1e-4, 1e-5, 1e-6:
                peer = linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=1000)
                loss = _compute_loss(peer.fit(x, y), x, y)
                assert loss > min_loss * (1 - 1e-9)
                if loss < min_loss * (1 + 1e-6):
                    times[solver] = measure_best_time(partial(peer.fit, x, y))[0]
                    break
        fastest = min(times, key=times.__getitem__)
        name = f"LogisticRegression, {class_count} classes, equal loss to 1e-6"
        yield Result(name, kpca_time, times[fastest], fastest, 2)


@register_case(TABLE)
def measure_epochs() -> Iterator[Result]:
    x, y = _make_labeled_rows(2)
    fixed = {"max_iter": EPOCH_COUNT, "tol": None}
    perceptron, regressor = linear_model.Perceptron(**fixed), linear_model.SGDRegressor(**fixed)
    for name, model, peer in [
        ("Perceptron", kpca.Perceptron(**fixed), perceptron),
        ("Adaline, stochastic", kpca.Adaline(batch_size=1, **fixed), regressor),
        ("Adaline, batches of 32", kpca.Adaline(batch_size=32, **fixed), regressor),
        ("Adaline, the whole set", kpca.Adaline(**fixed), regressor),
    ]:
        kpca_time, peer_time = (
            measure_best_time(partial(estimator.fit, x, y))[0] / EPOCH_COUNT
            for estimator in (model, peer)
        )
        assert model.n_iter_ == peer.n_iter_ == EPOCH_COUNT
        yield Result(f"{name}, per epoch", kpca_time, peer_time, type(peer).__name__)
