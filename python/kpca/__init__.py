"""Exact, fast PCA and Kernel PCA in bounded memory, with scikit-learn's interface."""

# The command imports this package and must start quickly, so each name is imported on first use.
# Even `typing` is too slow to import here; type checkers know this name without it.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from ._base import load as load
    from ._classify import Adaline as Adaline
    from ._classify import LogisticRegression as LogisticRegression
    from ._classify import Perceptron as Perceptron
    from ._counting import bincount as bincount
    from ._counting import counting_sort as counting_sort
    from ._incremental_pca import IncrementalPCA as IncrementalPCA
    from ._kernel_pca import KernelPCA as KernelPCA
    from ._native import __version__ as __version__
    from ._novelty import AlarmEvent as AlarmEvent
    from ._novelty import NoveltyDetector as NoveltyDetector
    from ._pca import PCA as PCA
    from ._pipeline import ComponentClassifier as ComponentClassifier
    from ._polynomial import polynomial_features as polynomial_features
    from ._reduction import FitReport as FitReport
    from ._running import FitWarning as FitWarning
    from ._scaler import StandardScaler as StandardScaler
    from ._tune import Tuning as Tuning
    from ._tune import tune as tune

_MODULE_BY_NAME = {
    "Adaline": "_classify",
    "AlarmEvent": "_novelty",
    "ComponentClassifier": "_pipeline",
    "FitReport": "_reduction",
    "FitWarning": "_running",
    "IncrementalPCA": "_incremental_pca",
    "KernelPCA": "_kernel_pca",
    "LogisticRegression": "_classify",
    "NoveltyDetector": "_novelty",
    "PCA": "_pca",
    "Perceptron": "_classify",
    "StandardScaler": "_scaler",
    "Tuning": "_tune",
    "__version__": "_native",
    "bincount": "_counting",
    "counting_sort": "_counting",
    "load": "_base",
    "polynomial_features": "_polynomial",
    "tune": "_tune",
}

__all__ = [name for name in _MODULE_BY_NAME if not name.startswith("_")]

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        if name == "plot":
            return import_module(".plot", __name__)
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            import_module(f".{_MODULE_BY_NAME[name]}", __name__), name
        )
        return value

    def __dir__():
        return sorted({*globals(), *_MODULE_BY_NAME})
