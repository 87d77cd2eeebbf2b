"""Reading what a plot needs from an estimator, or from a pipeline that ends in one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._pca import LinearReduction


def get_last_step(model: Any) -> Any:
    return get_last_step(model[-1]) if isinstance(model, Pipeline) else model


def apply_earlier_steps(model: Any, X: Any) -> Any:
    """Return X as the last step receives it."""
    if not isinstance(model, Pipeline):
        return X
    return apply_earlier_steps(model[-1], model[:-1].transform(X) if len(model) > 1 else X)


def get_fitted_attribute(model: Any, attribute: str) -> np.ndarray:
    """A fitted attribute of the last step."""
    step = get_last_step(model)
    check_is_fitted(step)
    try:
        return np.asarray(getattr(step, attribute))
    except AttributeError as error:
        raise TypeError(f"this plot needs {attribute}: {error}") from error


def get_column_names(model: Any, given: Sequence[str] | None, count: int) -> list[str]:
    """The names of the ``count`` columns that the last step takes."""
    names = given if given is not None else getattr(get_last_step(model), "feature_names_in_", None)
    if names is None and isinstance(model, Pipeline):
        earlier = [step for _, step in model.steps[:-1]]
        if earlier and all(hasattr(step, "get_feature_names_out") for step in earlier):
            names = model[:-1].get_feature_names_out()
    if names is None:
        return [f"x{column}" for column in range(count)]
    if len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names for {count} columns")
    return [str(name) for name in names]


def get_variance_ratios(model: Any) -> np.ndarray:
    """Return the variance ratios of the last step, which follow an edit of its variances."""
    step, ratios = get_last_step(model), get_fitted_attribute(model, "explained_variance_ratio_")
    if not (isinstance(step, LinearReduction) and "_model" in vars(step)):
        return ratios
    fitted = step._get_unedited_reduction()
    factor = fitted.explained_variance_ratio().sum() / (fitted.explained_variance().sum() or 1)
    return factor * get_fitted_attribute(model, "explained_variance_")


def format_component_titles(model: Any, columns: Sequence[int]) -> list[str]:
    has_ratios = hasattr(get_last_step(model), "explained_variance_ratio_")
    ratios = get_variance_ratios(model) if has_ratios else None
    if ratios is None or np.isnan(ratios).any():
        return [f"PC{column + 1}" for column in columns]
    return [f"PC{column + 1} ({ratios[column]:.1%} of variance)" for column in columns]
