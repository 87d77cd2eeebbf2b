"""The objects in tests/pickles, and the results that each must reproduce.

`python tests/pickle_cases.py tests/pickles/VERSION` writes the pickles of the installed release.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import kpca

METHODS = [
    "transform",
    "reconstruction_error",
    "score_samples",
    "decision_function",
    "predict_proba",
    "predict",
    "get_feature_names_out",
]
ATTRIBUTES = [
    "n_features_in_",
    "feature_names_in_",
    "explained_variance_",
    "explained_variance_ratio_",
    "mean_",
    "scale_",
    "gamma_",
    "classes_",
    "coef_",
    "intercept_",
    "loss_curve_",
    "spe_limit_",
    "t2_limit_",
]


def make_rows(row_count, start=0.0):
    return 2 + np.sin(np.outer(start + np.arange(row_count), [0.7, 1.7, 2.7]))


def compute_rbf(x, y, gamma=0.5):
    return np.exp(-gamma * np.sum((x - y) ** 2))


def make_input(name, row_count, start):
    """Return rows in the form that the case `name` takes."""
    rows = make_rows(row_count, start)
    if "dataframe" in name:
        return pd.DataFrame(rows, columns=["a", "größe", "重量"])
    if "precomputed" in name:
        return rows @ make_rows(24).T
    if "sparse" in name:
        return csr_array(np.where(rows > 2, rows, 0))
    return rows + 1000 if "shifted" in name else rows


def build_cases():
    """Return each object to pickle by name."""
    X = make_rows(24)
    y = np.array(["low", "middle", "high"])[(X[:, 0] * 1.5).astype(int) % 3]

    def make_rbf(n_components=2, **parameters):
        return kpca.KernelPCA(n_components, kernel="rbf", gamma=0.5, **parameters)

    estimators = {
        "scaler": kpca.StandardScaler(),
        "scaler-dataframe": kpca.StandardScaler(with_mean=False),
        "pca": kpca.PCA(2, whiten=True, standardize=True),
        "pca-variance-ratio-dataframe": kpca.PCA(0.6),
        "incremental": kpca.IncrementalPCA(2, batch_size=10),
        "incremental-truncated": kpca.IncrementalPCA(2, truncated=True),
        "kernel-linear": kpca.KernelPCA(2),
        "kernel-rbf-dataframe": make_rbf(standardize=True),
        "kernel-variance-ratio": make_rbf(0.9),
        "kernel-landmarks": make_rbf(n_landmarks=8),
        "kernel-sparse": make_rbf(),
        "kernel-learned-inverse": make_rbf(fit_inverse_transform=True, alpha=0.1),
        "kernel-shifted-poly": kpca.KernelPCA(2, kernel="poly", gamma=1e-3, degree=2),
        "kernel-cosine": kpca.KernelPCA(2, kernel="cosine"),
        "kernel-precomputed": kpca.KernelPCA(2, kernel="precomputed"),
        "kernel-callable": kpca.KernelPCA(2, kernel=compute_rbf, kernel_params={"gamma": 0.3}),
        "kernel-callable-learned-inverse": kpca.KernelPCA(
            2, kernel=compute_rbf, fit_inverse_transform=True
        ),
        "logistic": kpca.LogisticRegression(),
        "perceptron": kpca.Perceptron(max_iter=5),
        "adaline-dataframe": kpca.Adaline(max_iter=5),
        "pipeline": kpca.ComponentClassifier(make_rbf(), kpca.LogisticRegression()),
        "pipeline-pca": kpca.ComponentClassifier(kpca.PCA(2)),
        "novelty": kpca.NoveltyDetector(),
        "novelty-pca-dataframe": kpca.NoveltyDetector(kpca.PCA(2)),
    }
    cases = {name: model.fit(make_input(name, 24, 0), y) for name, model in estimators.items()}
    accumulated = kpca.IncrementalPCA(2).partial_fit(make_rows(300)).partial_fit(X[:5])
    return {
        **cases,
        "kernel-float32": make_rbf().fit(X.astype(np.float32)),
        "incremental-partial": accumulated,
        "logistic-integer-labels": kpca.LogisticRegression().fit(X, (X[:, 0] > 2).astype(int)),
        "unfitted": make_rbf(),
        "result-fit-report": cases["kernel-landmarks"].fit_report_,
        "result-statistics": cases["novelty"].statistics(X[:3]),
        "result-validation": cases["pipeline"].cross_validate(X, y, folds=2),
        "result-tuning": kpca.tune(X, y, kernels=["rbf"], gammas=[0.5], n_components=[2], folds=2),
    }


def compute_results(name, value):
    """Return the outputs and attributes of the object of the case `name`."""
    if isinstance(value, tuple):
        return value._asdict()
    if isinstance(value, kpca.Tuning):
        return {"text": repr(value), "best_score_": value.best_score_, **value[0]}
    if name == "unfitted":
        return {"transform": value.fit(make_rows(24)).transform(make_rows(3, 0.5))}
    X = make_input(name, 3, 0.5)
    results = {key: getattr(value, key) for key in ATTRIBUTES if hasattr(value, key)}
    for method in METHODS:
        is_unsupported = method == "reconstruction_error" and (
            "precomputed" in name or "callable" in name
        )
        if hasattr(value, method) and not is_unsupported:
            arguments = () if method == "get_feature_names_out" else (X,)
            results[method] = getattr(value, method)(*arguments)
    if name.startswith(("scaler", "pca", "incremental")) or "learned-inverse" in name:
        results["inverse_transform"] = value.inverse_transform(results["transform"])
    if name.startswith(("scaler", "incremental")):
        results["partial_fit"] = value.partial_fit(make_input(name, 7, 0.25)).transform(X)
    return {key: result for key, result in results.items() if result is not None}


def write_pickles(output_directory):
    output_directory.mkdir(parents=True)
    for name, value in build_cases().items():
        data = pickle.dumps(value, protocol=4)
        results = compute_results(name, value)
        expected = {key: np.asarray(result).tolist() for key, result in results.items()}
        (output_directory / f"{name}.pickle").write_bytes(data)
        (output_directory / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    # Pickles must refer to compute_rbf by this module's name, not by __main__.
    import pickle_cases

    pickle_cases.write_pickles(Path(sys.argv[1]))
